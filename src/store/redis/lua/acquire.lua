-- Looks for a newer record, a pause and the awaited holder's note, and then takes the lease.
local records, lease, note, head = unpack(KEYS, 1, 4)
local known_id, awaited, field, token, length, keep_for, looks_for, declined = unpack(ARGV, 1, 8)
local CHANGED, NOTED, WON, HELD, PAUSED, FREE = 0, 1, 2, 3, 4, 5
local POLL_MILLIS = 50

-- A key of another type counts as absent.
---@param ... string
---@return string|false
local function read(...)
  local value = redis.pcall(...)
  return type(value) == 'string' and value
end

---@param holder string
---@param mark string
---@return string
local function marked(holder, mark)
  return holder:sub(1, 8) .. mark .. holder:sub(10)
end

local record = read('HGET', records, field) or (field ~= 'main' and read('HGET', records, 'main'))
if record and record:sub(1, RECORD_ID_LEN) ~= known_id then
  return { CHANGED, record }
end

---@return integer[]
local function won()
  if record and keep_for ~= '' then
    local left = redis.call('PTTL', records)
    if left >= 0 and left < tonumber(keep_for) then
      redis.call('PEXPIRE', records, keep_for)
    end
  end
  return { WON }
end

if awaited == '' and looks_for == '' then
  local set = redis.pcall('SET', lease, marked(token, UNAWAITED), 'NX', 'PX', length)
  if set and not set.err then
    return won()
  end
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

if remaining >= 0 and #holder == #token and marked(holder, AWAITED) ~= token then
  local plain = marked(holder, AWAITED)
  if holder == plain or type(redis.pcall('SETRANGE', lease, 8, AWAITED)) == 'number' then
    holder = plain
  else
    -- A full Redis refuses the mark, so no push will come.
    remaining = math.min(remaining, POLL_MILLIS)
  end
  local announced = holder ~= declined and read('GET', head) or ''
  local is_current = announced:sub(1, #plain) == plain
  return { HELD, holder, math.max(remaining, 1), is_current and announced:sub(#plain + 1) or '' }
end
-- Whoever takes the lease next must wake this caller. To every release, the word is a lease that is free.
if looks_for ~= '' then
  if remaining < tonumber(looks_for) then
    redis.pcall('SET', lease, 'wanted', 'PX', looks_for)
  end
  return { FREE }
end
-- What is left is that word, this caller's own lease, or damage that would never expire. Others may have waited
-- with this caller, so the lease counts as awaited.
redis.call('SET', lease, token, 'PX', length)
return won()
