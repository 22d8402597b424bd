-- Replaces one node's report among those of a period, which expire together.
local reports, node, report, keep_for = KEYS[1], ARGV[1], ARGV[2], ARGV[3]

-- A deletion first lets the rest through at maxmemory, when an operator most needs to see the fleet.
redis.call('HDEL', reports, node)
redis.call('HSET', reports, node, report)
redis.call('PEXPIRE', reports, keep_for)
return { 1 }
