-- Checks the purge log, appends to it and returns what the caller lacks.
local head_key, marks, ids, warmed = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local channel, push, cap, page = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]
local at = { epoch = tonumber(ARGV[5]), sequence = tonumber(ARGV[6]), id = ARGV[7] }
local seen = { epoch = tonumber(ARGV[8]), sequence = tonumber(ARGV[9]) }
local restart, knew_list, append_id = ARGV[10] == '1', ARGV[11] == '1', ARGV[12]
local FIXED_ARGUMENTS, NO_ID = 12, '00000000'
local appends = #ARGV - FIXED_ARGUMENTS - 1

-- Lua's own conversion keeps only 14 digits, and an epoch has 16.
---@param number number
---@return string
local function digits(number)
  return string.format('%.0f', number)
end

---@param text string|false|nil
---@return number|false|nil
local function whole_number(text)
  local number = text and text:match('^%d+$') and tonumber(text)
  return number and number < 2 ^ 53 and number
end

-- The last argument is the time, on a server that keeps it from scripts.
local time = ARGV[#ARGV] == '' and redis.call('TIME') or { 0, ARGV[#ARGV] }
local now = time[1] * 1000000 + time[2]
local fields = redis.pcall('HMGET', head_key, 'epoch', 'sequence', 'floor', 'count', 'id', 'warmed')
local head = {
  epoch = whole_number(fields[1]),
  sequence = whole_number(fields[2]),
  floor = whole_number(fields[3]),
  count = whole_number(fields[4]),
  id = fields[5],
  has_list = fields[6] == '1',
}

-- A ring slot that has been reused still vouches for all that came before it.
---@param sequence number
---@return string
local function id_at(sequence)
  if sequence == 0 then
    return NO_ID
  end
  local offset = (sequence - 1) % cap * #NO_ID
  return redis.call('GETRANGE', ids, digits(offset), digits(offset + #NO_ID - 1))
end

---@return boolean?
local function head_is_usable()
  return not restart
    and head.epoch and head.sequence and head.floor and head.count and head.id
    and head.epoch > 0
    and (head.epoch > seen.epoch or (head.epoch == seen.epoch and head.sequence >= seen.sequence))
end

-- TOUCH notices an eviction, and keeps a quiet log from being the least recently used.
-- On a server without it, the longer check below does both.
---@return boolean
local function caller_is_up_to_date()
  return appends == 0
    and at.epoch == head.epoch and at.sequence == head.sequence and at.id == head.id
    and (head.has_list or not knew_list)
    and redis.pcall('TOUCH', marks, ids, warmed)
      == (head.sequence > 0 and 2 or 0) + (head.has_list and 1 or 0)
end

---@return boolean
local function log_is_whole()
  return redis.pcall('ZCARD', marks) == head.count
    and redis.pcall('STRLEN', ids) == math.min(head.sequence, cap) * #NO_ID
    and (at.epoch ~= head.epoch or id_at(at.sequence) == at.id)
end

-- Each of the three writers begins by deleting, which lets the rest through at maxmemory.
local function start_epoch()
  redis.call('DEL', head_key, marks, ids)
  head.epoch = math.max(now, seen.epoch + 1, (head.epoch or 0) + 1)
  head.sequence, head.floor, head.count, head.id = 0, 0, 0, NO_ID
end

-- Returns whether there is a warmed list, or ever was.
---@return boolean
local function check_list()
  local state = redis.pcall('HGET', warmed, 'state')
  if state == 'whole' or state == 'lost' then
    return true
  end
  if not (state or head.has_list or knew_list) then
    return false
  end
  redis.call('DEL', warmed)
  redis.call('HSET', warmed, 'state', 'lost')
  return true
end

local function append()
  head.count = head.count - redis.call('ZREM', marks, ARGV[FIXED_ARGUMENTS + 1])
  local done = 0
  while done < appends do
    local slot = head.sequence % cap
    -- A batch stops at the end of the ring, and well short of what `unpack` can take.
    local size = math.min(appends - done, cap - slot, 1000)
    local batch = {}
    for i = 1, size do
      batch[2 * i - 1], batch[2 * i] = digits(head.sequence + i), ARGV[FIXED_ARGUMENTS + done + i]
    end
    head.count = head.count + redis.call('ZADD', marks, unpack(batch))
    redis.call('SETRANGE', ids, digits(slot * #NO_ID), append_id:rep(size))
    head.sequence, done = head.sequence + size, done + size
  end
  head.id = append_id
  if head.count > cap then
    local dropped = redis.call('ZPOPMIN', marks, digits(head.count - cap))
    head.floor, head.count = tonumber(dropped[#dropped]), cap
  end
end

local function save_head()
  redis.call('HSET', head_key,
    'epoch', digits(head.epoch), 'sequence', digits(head.sequence), 'floor', digits(head.floor),
    'count', digits(head.count), 'id', head.id, 'warmed', head.has_list and '1' or '0')
end

---@param sequence number
---@param id string
---@param later string[]
---@return table
local function reply(sequence, id, later)
  return { now, head.epoch, sequence, id, head.sequence, head.floor, head.has_list and 1 or 0, later }
end

local usable = head_is_usable()
if usable and caller_is_up_to_date() then
  return reply(head.sequence, head.id, {})
end

local started = not (usable and log_is_whole())
if started then
  start_epoch()
end
if appends > 0 then
  append()
end
local had_list = head.has_list
head.has_list = check_list()
if started or appends > 0 or head.has_list ~= had_list then
  save_head()
end
if started or appends > 0 then
  redis.pcall('PUBLISH', channel, push)
end

local after = at.epoch == head.epoch and at.sequence or 0
local from, to = '(' .. digits(after), digits(head.sequence)
local later = redis.call('ZRANGEBYSCORE', marks, from, to, 'WITHSCORES', 'LIMIT', '0', page)
local sequence = #later > 0 and tonumber(later[#later]) or after
return reply(sequence, id_at(sequence), later)
