-- Checks the purge log, appends to it and returns what the caller lacks.
local head_key, marks, ids, warmed, canary = unpack(KEYS, 1, 5)
local channel, push, ring, page = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]
local at = { epoch = tonumber(ARGV[5]), sequence = tonumber(ARGV[6]), id = ARGV[7] }
local seen = { epoch = tonumber(ARGV[8]), sequence = tonumber(ARGV[9]) }
local restart, knew_list, append_id = ARGV[10] == '1', ARGV[11] == '1', ARGV[12]
local cap, least, age = tonumber(ARGV[13]), tonumber(ARGV[14]), tonumber(ARGV[15])
local is_new_connection = ARGV[16] == '1'
local FIXED_ARGUMENTS, NO_ID, MOST_DROPPED = 16, '00000000', 5000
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
local fields = redis.pcall('HMGET', head_key,
  'epoch', 'sequence', 'floor', 'count', 'id', 'warmed', 'limit', 'old', 'aging', 'aging_since', 'server')
local head = {
  epoch = whole_number(fields[1]),
  sequence = whole_number(fields[2]),
  floor = whole_number(fields[3]),
  count = whole_number(fields[4]),
  id = fields[5],
  has_list = fields[6] == '1',
  -- Lower than the cap since Redis was found full.
  limit = math.min(whole_number(fields[7]) or cap, cap),
  -- Marks up to `old` have reached their age. Those up to `aging` will have, one age after `aging_since`.
  old = whole_number(fields[8]) or 0,
  aging = whole_number(fields[9]) or 0,
  aging_since = whole_number(fields[10]) or 0,
}

-- Names this run of the server, if it lets a script ask.
---@return string?
local function run_id()
  local info = redis.pcall('INFO', 'server')
  return type(info) == 'string' and info:match('run_id:(%x+)') or nil
end

local server = is_new_connection and run_id()
local is_other_server = server and server ~= fields[11]

-- A ring slot that has been reused still vouches for all that came before it.
---@param sequence number
---@return string
local function id_at(sequence)
  if sequence == 0 then
    return NO_ID
  end
  local offset = (sequence - 1) % ring * #NO_ID
  return redis.call('GETRANGE', ids, digits(offset), digits(offset + #NO_ID - 1))
end

-- A server that has restarted or taken over may lack the last purges. Only a node that was following the log can tell.
---@return boolean?
local function head_is_usable()
  return not restart
    and not (is_other_server and fields[11] and at.epoch ~= head.epoch)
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
    and redis.pcall('STRLEN', ids) == math.min(head.sequence, ring) * #NO_ID
    and (at.epoch ~= head.epoch or head.sequence - at.sequence >= ring or id_at(at.sequence) == at.id)
end

-- Each writer begins by deleting, which lets the rest through at maxmemory.
local function start_epoch()
  redis.call('DEL', head_key, marks, ids)
  server = server or run_id()
  head.epoch = math.max(now, seen.epoch + 1, (head.epoch or 0) + 1)
  head.sequence, head.floor, head.count, head.id = 0, 0, 0, NO_ID
  head.limit, head.old, head.aging, head.aging_since = cap, 0, 0, 0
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
    local slot = head.sequence % ring
    -- A batch stops at the end of the ring, and well short of what `unpack` can take.
    local size = math.min(appends - done, ring - slot, 1000)
    local batch = {}
    for i = 1, size do
      batch[2 * i - 1], batch[2 * i] = digits(head.sequence + i), ARGV[FIXED_ARGUMENTS + done + i]
    end
    head.count = head.count + redis.call('ZADD', marks, unpack(batch))
    redis.call('SETRANGE', ids, digits(slot * #NO_ID), append_id:rep(size))
    head.sequence, done = head.sequence + size, done + size
  end
  head.id = append_id
end

-- A Redis that evicts refuses nothing. It shows that it is full by dropping a key that nobody uses, before its time.
---@return boolean
local function has_evicted_canary()
  if redis.call('PTTL', canary) > 0 then
    return false
  end
  local was_due = whole_number(redis.call('HGET', head_key, 'canary_until')) or 0
  redis.call('SET', canary, '', 'PX', digits(age / 1000))
  redis.call('HSET', head_key, 'canary_until', digits(now + age / 2))
  return now < was_due
end

-- Returns whether the head has changed, or nil if it cannot. It must come before any deletion, which would hide
-- that Redis is full.
---@return boolean?
local function review_size()
  local answer = redis.pcall('HSET', head_key, 'id', head.id)
  local is_full, is_due = type(answer) == 'table', now >= head.aging_since + age
  if is_full and not answer.err:find('OOM') then
    return nil
  end
  is_full = is_full or has_evicted_canary()
  if is_due then
    head.limit, head.old, head.aging, head.aging_since = cap, head.aging, head.sequence, now
  end
  if is_full and head.count <= head.limit then
    head.limit = math.max(least, math.floor(head.count / 2))
  end
  return is_due or is_full
end

-- How many of the oldest marks are to go now. No call takes long over it.
---@return number
local function surplus()
  local too_old = math.min(head.old - head.floor, head.count - least)
  local oldest = too_old > 0
    and redis.call('ZRANGEBYSCORE', marks, '0', digits(head.old), 'LIMIT', '0', digits(math.min(too_old, MOST_DROPPED)))
  if oldest and #oldest == 0 then
    head.old = 0
  end
  return math.min(math.max(head.count - head.limit, oldest and #oldest or 0), MOST_DROPPED)
end

---@param count number
local function drop_oldest(count)
  local dropped = redis.call('ZPOPMIN', marks, digits(count))
  head.floor, head.count = tonumber(dropped[#dropped]), head.count - count
end

local function save_head()
  redis.call('HSET', head_key,
    'epoch', digits(head.epoch), 'sequence', digits(head.sequence), 'floor', digits(head.floor),
    'count', digits(head.count), 'id', head.id, 'warmed', head.has_list and '1' or '0')
  if head.aging_since > 0 then
    redis.call('HSET', head_key, 'limit', digits(head.limit),
      'old', digits(head.old), 'aging', digits(head.aging), 'aging_since', digits(head.aging_since))
  end
end

---@param sequence number
---@param id string
---@param later string[]
---@return table
local function reply(sequence, id, later)
  return { now, head.epoch, sequence, id, head.sequence, head.id, head.floor, head.has_list and 1 or 0, later }
end

local usable = head_is_usable()
if usable and not is_other_server and head.count <= least and caller_is_up_to_date() then
  return reply(head.sequence, head.id, {})
end

local started = not (usable and log_is_whole())
if started then
  start_epoch()
end
local was_reviewed = head.count > least and review_size()
if appends > 0 then
  append()
end
local count = was_reviewed == nil and 0 or surplus()
if count > 0 then
  drop_oldest(count)
end
local had_list = head.has_list
head.has_list = check_list()
if started or appends > 0 or count > 0 or was_reviewed or head.has_list ~= had_list then
  save_head()
end
if server and (started or is_other_server) then
  redis.pcall('HDEL', head_key, 'server')
  redis.pcall('HSET', head_key, 'server', server)
end
if started or appends > 0 then
  redis.pcall('PUBLISH', channel, push)
end

local after = at.epoch == head.epoch and at.sequence or 0
local from, to = '(' .. digits(after), digits(head.sequence)
local later = redis.call('ZRANGEBYSCORE', marks, from, to, 'WITHSCORES', 'LIMIT', '0', page)
local sequence = #later > 0 and tonumber(later[#later]) or after
return reply(sequence, id_at(sequence), later)
