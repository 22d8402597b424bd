-- Publishes a push, unless a body's writer is known to be alone with it.
local reports, channel, push = KEYS[1], ARGV[1], ARGV[2]

if redis.pcall('HLEN', reports) == 1 then
  return { 0 }
end
redis.pcall('PUBLISH', channel, push)
return { 1 }
