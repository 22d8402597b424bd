-- Extends the lease if the token still holds it.
local lease, token, length = KEYS[1], ARGV[1], ARGV[2]

if redis.pcall('GET', lease) ~= token then
  return { 0 }
end
return { redis.call('PEXPIRE', lease, length) }
