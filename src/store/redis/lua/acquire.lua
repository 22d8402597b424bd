-- Looks for a newer record, then for the awaited holder's note, then takes the lease.
local records, lease, note = KEYS[1], KEYS[2], KEYS[3]
local known_id, awaited, field, id_length = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local token, length, keep_for = ARGV[5], ARGV[6], ARGV[7]
local CHANGED, NOTED, WON, HELD = 0, 1, 2, 3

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

local signed = awaited ~= '' and read('GET', note)
if signed and signed:sub(1, #awaited) == awaited then
  return { NOTED, signed:sub(#awaited + 1) }
end

local holder = redis.pcall('GET', lease)
if type(holder) == 'string' and #holder == #token and holder ~= token then
  local remaining = redis.call('PTTL', lease)
  if remaining >= 0 then
    return { HELD, holder, math.max(remaining, 1) }
  end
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
