-- If the token still holds the lease: leaves the head of its response for its waiters, and wakes them.
local lease, head = KEYS[1], KEYS[2]
local token, record, keep_for, channel, push = unpack(ARGV, 1, 5)

if redis.pcall('GET', lease) ~= token then
  return { 0 }
end
redis.call('SET', head, token .. record, 'PX', keep_for)
redis.pcall('PUBLISH', channel, push)
return { 1 }
