-- Extends the lease if the token holds it. A head is left for its waiters, and wakes them.
local lease, token, length, head = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local LOST, UNAWAITED, AWAITED = 0, 1, 2

local holder, awaited = read_lease(lease)
if holder ~= token then
  return { LOST, 0 }
end
if head then
  redis.call('HSET', lease, 'head', head, 'length', length)
else
  redis.pcall('HSET', lease, 'length', length)
end
redis.call('PEXPIRE', lease, length)
if head and awaited then
  wake_waiters(lease)
end
return { awaited and AWAITED or UNAWAITED, head and awaited and 1 or 0 }
