-- If the token still holds the lease: writes the fill's outcome, frees the lease and wakes its waiters.
local records, lease, note = KEYS[1], KEYS[2], KEYS[3]
local token, length, channel, push, has_note, note_text, pause, clock_slack = unpack(ARGV, 1, 8)
local change, field, record, keep_for, index, max_variants, random = unpack(ARGV, 9, #ARGV - 1)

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
  return present <= time[1] * 1000000 + time[2] + clock_slack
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
  if #others >= tonumber(max_variants) then
    redis.call('HDEL', records, others[tonumber(random) % #others + 1])
  end
  local left = redis.call('PTTL', records)
  if #others == 0 or keep_for == '' or (left >= 0 and left < tonumber(keep_for)) then
    set_expiry()
  end
end

if redis.pcall('GET', lease) ~= token then
  return { 0 }
end

-- A refused write must not end the script, or the lease would stay held.
local outdated = false
local written, refusal = pcall(function()
  outdated = is_outdated()
  changes[outdated and 'nothing' or change]()
  if has_note == '1' then
    redis.call('SET', note, token .. note_text, 'PX', length)
  end
end)
redis.call('DEL', lease)
-- A pause takes the lease's place, so that it costs `acquire` no further read.
if written and pause ~= '' then
  redis.pcall('SET', lease, 'pause ' .. note_text, 'PX', pause)
end
-- Scripts do not roll back, so a user without the channel has still stored its record.
redis.pcall('PUBLISH', channel, push)

if not written then
  return redis.error_reply(type(refusal) == 'table' and refusal.err or refusal)
end
return { outdated and 0 or 1 }
