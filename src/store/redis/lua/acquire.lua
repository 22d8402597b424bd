-- Looks for a newer record, a pause and the awaited holder's note, and then takes the lease.
local records, lease, note, head = unpack(KEYS, 1, 4)
local known_id, awaited, field, id_length = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local token, length, keep_for, only_looking = ARGV[5], ARGV[6], ARGV[7], ARGV[8] == '1'
local declined = ARGV[9]
local CHANGED, NOTED, WON, HELD, PAUSED, FREE = 0, 1, 2, 3, 4, 5

-- A key of another type counts as absent.
---@param ... string
---@return string|false
local function read(...)
  local value = redis.pcall(...)
  return type(value) == 'string' and value
end

local record = read('HGET', records, field) or (field ~= 'main' and read('HGET', records, 'main'))
if record and record:sub(1, id_length) ~= known_id then
  return { CHANGED, record }
end

local holder = redis.pcall('GET', lease)
local remaining = type(holder) == 'string' and redis.call('PTTL', lease) or -1
if remaining >= 0 and holder:sub(1, 6) == 'pause ' then
  return { PAUSED, holder:sub(7), math.max(remaining, 1) }
end

local signed = awaited ~= '' and read('GET', note)
if signed and signed:sub(1, #awaited) == awaited then
  return { NOTED, signed:sub(#awaited + 1) }
end

if remaining >= 0 and #holder == #token and holder ~= token then
  local announced = holder ~= declined and read('GET', head) or ''
  local is_current = announced:sub(1, #holder) == holder
  return { HELD, holder, math.max(remaining, 1), is_current and announced:sub(#holder + 1) or '' }
end
if only_looking then
  return { FREE }
end
-- What is left is this caller's own lease, or damage that would never expire.
if holder then
  redis.call('DEL', lease)
end
redis.call('SET', lease, token, 'NX', 'PX', length)

if record and keep_for ~= '' then
  local left = redis.call('PTTL', records)
  if left >= 0 and left < tonumber(keep_for) then
    redis.call('PEXPIRE', records, keep_for)
  end
end
return { WON }
