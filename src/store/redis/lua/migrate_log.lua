-- Moves the purge log of formats 1 to 3, which lay in a sorted set, into buckets. Its epoch and its sequence numbers
-- stay, so entries keep their stamps. A damaged one is deleted, and the next sync starts an epoch.
local log, marks, ids, canary = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local FIELDS_AT_ONCE = 1000

local found = redis.pcall('HMGET', log, 'count', 'epoch', 'sequence', 'floor', 'server', 'warmed')
if not found[1] then
  return { 0 }
end
local count, epoch, sequence, floor = tonumber(found[1]), found[2], tonumber(found[3]), tonumber(found[4])
local is_whole = epoch and sequence and floor and redis.pcall('ZCARD', marks) == count
local old = is_whole and redis.call('ZRANGEBYSCORE', marks, '-inf', '+inf', 'WITHSCORES') or {}

local buckets = {}
for i = 1, #old, 2 do
  local kind, high, low = old[i]:match('^(%a+):(%x%x%x%x%x%x%x%x)(%x%x%x%x%x%x%x%x)$')
  if kind then
    local mark = struct.pack('>I4I4B', tonumber(high, 16), tonumber(low, 16), kind == 'soft' and 1 or 0)
    local inbox, fingerprint = read_mark(mark, 1)
    local name, purge = inbox:sub(1, 2), with_purge('', fingerprint, tonumber(old[i + 1]))
    buckets[name] = with_purges(buckets[name] or struct.pack('>I5', floor), purge, BUCKET_DEPTH)
  else
    is_whole = false
  end
end

-- The deletion also lets the rest through at maxmemory.
redis.call('DEL', log, marks, ids, canary)
redis.call('HSET', log, 'warmed', found[6] or '0')
if not is_whole then
  return { 0 }
end

-- The tail begins with a page of its own.
local first = digits(math.ceil(sequence / PAGE) * PAGE)
local fields = { 'epoch', epoch, 'sequence', first, 'first', first, 'pushed', first, 'floor', digits(floor),
  'id', '\0\0\0\0', 'tail', '', found[5] and 'server' or nil, found[5] or nil }
for name, bucket in pairs(buckets) do
  if #fields >= 2 * FIELDS_AT_ONCE then
    redis.call('HSET', log, unpack(fields))
    fields = {}
  end
  fields[#fields + 1] = name
  fields[#fields + 1] = bucket
end
redis.call('HSET', log, unpack(fields))
return { 1 }
