-- Replaces one report among those of a board, which expire together.
local reports, id, report, keep_for = KEYS[1], ARGV[1], ARGV[2], ARGV[3]

-- A deletion first lets the rest through at maxmemory, when an operator most needs to see the fleet.
redis.call('HDEL', reports, id)
redis.call('HSET', reports, id, report)
redis.call('PEXPIRE', reports, keep_for)
return { 1 }
