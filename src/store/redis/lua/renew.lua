-- Extends the lease if the token still holds it. A mark may have replaced its ninth character.
local lease, token, length = KEYS[1], ARGV[1], ARGV[2]

local holder = redis.pcall('GET', lease)
if type(holder) ~= 'string' or holder:sub(10) ~= token:sub(10) then
  return { 0 }
end
return { redis.call('PEXPIRE', lease, length) }
