-- Publishes a push, unless a body's writer is known to be alone with it.
local reports, channel, push = KEYS[1], ARGV[1], ARGV[2]

-- The two fields are the writer's report and `length`.
if redis.pcall('HLEN', reports) == 2 then
  return { 0 }
end
redis.pcall('PUBLISH', channel, push)
return { 1 }
