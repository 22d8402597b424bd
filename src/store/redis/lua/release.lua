-- If the token still holds the lease: frees it, and wakes any waiters.
local lease = KEYS[1]
local token, channel, push = unpack(ARGV, 1, 3)

local holder = redis.pcall('GET', lease)
if type(holder) ~= 'string' or holder:sub(10) ~= token:sub(10) then
  return { 0, 0 }
end
redis.call('DEL', lease)
if holder ~= token then
  return { 1, 0 }
end
redis.pcall('PUBLISH', channel, push)
return { 1, 1 }
