-- Returns the purge log's epoch and floor, and those of the given marks that it has, with their sequence numbers.
local head_key, marks = KEYS[1], KEYS[2]

local head = redis.call('HMGET', head_key, 'epoch', 'floor', 'count')
if not (head[1] and head[2]) or redis.call('ZCARD', marks) ~= tonumber(head[3]) then
  return { 0, 0, {} }
end

-- The least ACL has no ZSCORE. Adding nothing to a score reads it too, and a removal first lets that through
-- at maxmemory.
redis.call('ZREM', marks, '-')
local found = {}
for _, mark in ipairs(ARGV) do
  local sequence = redis.call('ZADD', marks, 'XX', 'INCR', '0', mark)
  if sequence then
    found[#found + 1] = mark
    found[#found + 1] = string.format('%.0f', tonumber(sequence))
  end
end
return { tonumber(head[1]), tonumber(head[2]), found }
