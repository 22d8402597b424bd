-- If the token still holds the lease: writes the fill's outcome, frees the lease and wakes any waiters.
-- Each argument costs time, so those that most fills lack come last, and are left out.
local records, lease = KEYS[1], KEYS[2]
local token, record, keep_for, change, field, index, random, note_text, note_for, pause =
  unpack(ARGV, 1, #ARGV - 1)
local note, main_lease = note_for and KEYS[3], KEYS[note_for and 4 or 3]
change, field = change or 'put', field or 'main'
local stores = change == 'put' or change == 'variant'

local holder = redis.pcall('GET', lease)
if type(holder) ~= 'string' or holder:sub(10) ~= token:sub(10) then
  return { 0, 0 }
end
local mark = holder:sub(9, 9)

-- A URL's first record has nothing to be compared with, and nothing to replace.
if mark == BLANK and stores and keep_for ~= '' and not note then
  local added = change == 'variant' and redis.pcall('HSET', records, 'main', index, field, record)
    or change == 'put' and redis.pcall('HSET', records, 'main', record)
  if type(added) == 'number' then
    redis.call('PEXPIRE', records, keep_for)
    redis.call('DEL', lease)
    return { 1, 0 }
  end
end

-- Redis checks maxmemory only until a script's first write, so nothing is deleted before the HSET.
---@param ... string
local function set_fields(...)
  if type(redis.pcall('HLEN', records)) == 'table' then
    redis.call('DEL', records)
  end
  redis.call('HSET', records, ...)
end

---@return string[]
local function other_variants()
  local others = {}
  for _, name in ipairs(redis.call('HKEYS', records)) do
    if name ~= 'main' and name ~= field then
      others[#others + 1] = name
    end
  end
  return others
end

local function set_expiry()
  if keep_for == '' then
    redis.call('PERSIST', records)
  else
    redis.call('PEXPIRE', records, keep_for)
  end
end

---@param bytes any
---@return number|false
local function time_of(bytes)
  return type(bytes) == 'string' and #bytes >= 12 and (struct.unpack('>I8', bytes, 5))
end

-- Whether the write would replace a record that was fetched later, under another lease.
---@return boolean
local function is_outdated()
  local new = time_of(record)
  local present = new and time_of(redis.pcall('HGET', records, field))
  if not (present and new < present) then
    return false
  end
  -- The last argument is the time, on a server that keeps it from scripts.
  local time = ARGV[#ARGV] == '' and redis.call('TIME') or { 0, ARGV[#ARGV] }
  return present <= time[1] * 1000000 + time[2] + CLOCK_SLACK_MICROS
end

---@type table<string, fun()>
local changes = {}

function changes.nothing() end

function changes.remove()
  redis.pcall('HDEL', records, field)
end

function changes.put()
  set_fields('main', record)
  for _, name in ipairs(other_variants()) do
    redis.call('HDEL', records, name)
  end
  set_expiry()
end

function changes.variant()
  set_fields('main', index, field, record)
  local others = other_variants()
  if #others >= MAX_VARIANTS then
    redis.call('HDEL', records, others[tonumber(random) % #others + 1])
  end
  local left = redis.call('PTTL', records)
  if #others == 0 or keep_for == '' or (left >= 0 and left < tonumber(keep_for)) then
    set_expiry()
  end
end

-- A refused write must not end the script, or the lease would stay held.
local outdated = false
local written, refusal = pcall(function()
  outdated = is_outdated()
  changes[outdated and 'nothing' or change]()
  local rival = main_lease and stores and redis.pcall('GET', main_lease)
  if type(rival) == 'string' and #rival == #token and rival:sub(9, 9) == BLANK then
    redis.call('SETRANGE', main_lease, 8, UNAWAITED)
  end
  if note then
    redis.call('SET', note, holder .. note_text, 'PX', note_for)
  end
end)
redis.call('DEL', lease)
-- A pause takes the lease's place, so that it costs `acquire` no further read.
if written and pause then
  redis.pcall('SET', lease, 'pause ' .. note_text, 'PX', pause)
end
-- Scripts do not roll back, so a user without the channel has still stored its record.
if mark == AWAITED then
  redis.pcall('PUBLISH', records:match('^(.*):{') .. ':events', 'lease ' .. lease:sub(-64))
end

if not written then
  return redis.error_reply(type(refusal) == 'table' and refusal.err or refusal)
end
return { outdated and 0 or 1, mark == AWAITED and 1 or 0 }
