-- The start of most misses, with few arguments: returns a URL's main record, or else takes its main lease.
-- Anything else is left to acquire.lua.
local records, lease, token, length = KEYS[1], KEYS[2], ARGV[1], ARGV[2]
local CHANGED, WON, UNDECIDED = 0, 2, 6

local record = redis.pcall('HGET', records, 'main')
if type(record) == 'string' and record ~= '' then
  return { CHANGED, record }
end
local holder = token:sub(1, 8) .. BLANK .. token:sub(10)
local set = not record and redis.pcall('SET', lease, holder, 'NX', 'PX', length)
return { set and not set.err and WON or UNDECIDED }
