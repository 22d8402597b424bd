-- If the token still holds the lease: leaves the head of its response for its waiters, and wakes any.
local lease, head = KEYS[1], KEYS[2]
local token, record, keep_for, channel, push = unpack(ARGV, 1, 5)

local holder = redis.pcall('GET', lease)
if type(holder) ~= 'string' or holder:sub(10) ~= token:sub(10) then
  return { 0, 0 }
end
redis.call('SET', head, token .. record, 'PX', keep_for)
if holder ~= token then
  return { 1, 0 }
end
redis.pcall('PUBLISH', channel, push)
return { 1, 1 }
