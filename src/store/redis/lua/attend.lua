-- Takes one node's report on a body that is being written, and returns them all. Only the writer gives a
-- time to keep them for, so the list ends when the writer does.
local reports, node, report, keep_for = KEYS[1], ARGV[1], ARGV[2], ARGV[3]

local count = redis.pcall('HLEN', reports)
if type(count) == 'table' then
  redis.call('DEL', reports)
  count = 0
end
if count == 0 and keep_for == '' then
  return { 0 }
end
redis.call('HSET', reports, node, report)
if keep_for ~= '' then
  redis.call('HSET', reports, 'length', keep_for)
end
-- A clock that is set back would keep a writer that has gone alive by as much.
local longest = tonumber(redis.call('HGET', reports, 'length') or '')
if longest and (keep_for ~= '' or redis.call('PTTL', reports) > longest) then
  redis.call('PEXPIRE', reports, longest)
end

local all = { 1 }
for _, name in ipairs(redis.call('HKEYS', reports)) do
  if name ~= 'length' then
    all[#all + 1] = name .. ' ' .. redis.call('HGET', reports, name)
  end
end
return all
