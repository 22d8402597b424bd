-- Checks the purge log, appends to it, pushes what is due and returns what the caller lacks.
local log, warmed = KEYS[1], KEYS[2]
local at_epoch, at_sequence, at_id, seen_epoch, seen_sequence, append_id, longest_hold =
  struct.unpack('>I8I8c4I8I8c4I4', ARGV[1])
local appends, restart, knew_list, is_new_connection = ARGV[2], ARGV[3] == '1', ARGV[4] == '1', ARGV[5] == '1'
local MIGRATE, SYNCED, APPEND_LEN, LOGGED_LEN, PAGES, LAST_SEQUENCE = 0, 1, 12, 24, LOG_TAIL / PAGE, 2 ^ 40 - 2 ^ 20

-- The last argument is the time, on a server that keeps it from scripts.
local time = ARGV[#ARGV] == '' and redis.call('TIME') or { 0, ARGV[#ARGV] }
local now = time[1] * 1000000 + time[2]

-- Lua hashes every byte of each string that it makes, so a full bucket is slow to change. Its latest purges gather in a
-- short field beside it, its inbox, and are filed together.
local INBOX_DEPTH = 16
local count, inbox_names, fingerprints = #appends / APPEND_LEN, {}, {}
for i = 1, count do
  inbox_names[i], fingerprints[i] = read_mark(appends, (i - 1) * APPEND_LEN + 1)
end
local found = redis.pcall('HMGET', log, 'count', 'epoch', 'sequence', 'id', 'first', 'floor', 'tail', 'longest_hold',
  'pushed', 'push_at', 'listeners', 'depth', 'server', 'warmed', unpack(inbox_names))
local FIXED_FIELDS = 14
if found[1] then
  return { MIGRATE }
end

---@param index integer
---@return number?
local function number_at(index)
  local number = tonumber(found[index])
  return number and number >= 0 and number < 2 ^ 53 and math.floor(number) or nil
end

local epoch, sequence, id = number_at(2), number_at(3), found[4]
local first, floor, tail = number_at(5), number_at(6), found[7]
local pushed, push_at, listeners = number_at(9) or 0, number_at(10) or 0, number_at(11) or 0
local depth, server, has_list = number_at(12) or BUCKET_DEPTH, found[13], found[14] == '1'
local changes, changed = {}, 0

---@param field string
---@param value string
local function set(field, value)
  changes[changed + 1], changes[changed + 2] = field, value
  changed = changed + 2
end

-- Full pages of the tail lie in a ring of fields, and the last page in `tail`.
---@param number number
---@return string
local function page(number)
  return number == math.floor(sequence / PAGE) and tail or redis.call('HGET', log, 'page:' .. number % PAGES) or ''
end

-- The tail has every mark after this one.
---@return number
local function oldest()
  return math.max(first, (math.floor(sequence / PAGE) - PAGES) * PAGE)
end

-- Each mark carries the id of the position before it.
---@param position number
---@return string
local function id_at(position)
  local offset = position % PAGE * LOGGED_LEN + APPEND_LEN
  return position == sequence and id or page(math.floor(position / PAGE)):sub(offset + 1, offset + 4)
end

---@param after number
---@return string
local function stretch(after)
  after = math.max(after, oldest(), sequence - LOG_WINDOW)
  local pages = {}
  for number = math.floor(after / PAGE), math.floor(sequence / PAGE) do
    pages[#pages + 1] = page(number)
  end
  return struct.pack('>I8I8I8', epoch, after, sequence) .. id .. table.concat(pages):sub(after % PAGE * LOGGED_LEN + 1)
end

local is_whole = epoch and sequence and first and floor and id and tail
  and epoch > 0 and sequence < LAST_SEQUENCE and #id == 4 and #tail == sequence % PAGE * LOGGED_LEN
local is_behind = is_whole and (epoch < seen_epoch or (epoch == seen_epoch and sequence < seen_sequence))
local knows_position = is_whole and not is_behind and at_epoch == epoch and at_sequence >= oldest()
local starts = restart or not is_whole or is_behind or (knows_position and id_at(at_sequence) ~= at_id)

-- A server that has restarted or taken over may lack the last purges. Only a node that was following the log can tell.
local info = (starts or is_new_connection) and redis.pcall('INFO')
local run_id = type(info) == 'string' and info:match('run_id:(%x+)')
starts = starts or (run_id and server and run_id ~= server and not knows_position)
if starts then
  redis.call('DEL', log)
  epoch = math.max(now, seen_epoch + 1, (epoch or 0) + 1)
  sequence, id, first, floor, tail = 0, '\0\0\0\0', 0, 0, ''
  found, knows_position, pushed, push_at, listeners = {}, false, 0, 0, 0
  set('epoch', digits(epoch))
  set('first', '0')
  set('floor', '0')
end
if run_id then
  -- The buckets may take half of a small server's memory.
  local memory = tonumber(info:match('\nmaxmemory:(%d+)')) or 0
  depth = math.min(memory > 0 and math.ceil(memory / 2 / BUCKETS / PURGE_LEN) or BUCKET_DEPTH, BUCKET_DEPTH)
  if run_id ~= found[13] or depth ~= number_at(12) then
    set('server', run_id)
    set('depth', digits(depth))
  end
end

-- Reading the warmed list keeps it from eviction. One that is gone is marked, so that it is not taken for an empty one.
if starts or has_list or knew_list then
  local state = redis.pcall('HGET', warmed, 'state')
  has_list = has_list or knew_list or state ~= false
  if has_list and state ~= 'whole' and state ~= 'lost' then
    redis.call('DEL', warmed)
    redis.call('HSET', warmed, 'state', 'lost')
  end
  if has_list and found[14] ~= '1' then
    set('warmed', '1')
  end
end

local inboxes = {}
for i = 1, count do
  local name = inbox_names[i]
  inboxes[name] = with_purge(inboxes[name] or found[FIXED_FIELDS + i] or '', fingerprints[i], sequence + i)
end

if count > 0 then
  -- Each mark gets the id before it and the time. A `%` in those must not be read as a pattern's.
  local appended_at = struct.pack('>I8', now)
  local suffix = (append_id .. appended_at):gsub('%%', '%%%%')
  local later = appends:sub(APPEND_LEN + 1):gsub(('.'):rep(APPEND_LEN), '%0' .. suffix)
  local unwritten, at = tail .. appends:sub(1, APPEND_LEN) .. id .. appended_at .. later, 1
  for number = math.floor(sequence / PAGE), math.floor((sequence + count) / PAGE) - 1 do
    set('page:' .. number % PAGES, unwritten:sub(at, at + PAGE * LOGGED_LEN - 1))
    at = at + PAGE * LOGGED_LEN
  end
  sequence, id, tail = sequence + count, append_id, unwritten:sub(at)
end

-- A small server has no room for inboxes. A damaged one damages its bucket.
local full_inbox = (depth < BUCKET_DEPTH and 1 or INBOX_DEPTH) * PURGE_LEN
local filed = {}
for name, inbox in pairs(inboxes) do
  local is_damaged = #inbox % PURGE_LEN ~= 0
  if is_damaged or #inbox >= full_inbox then
    local bucket_name = name:sub(1, 2)
    local bucket = is_damaged and '' or redis.call('HGET', log, bucket_name) or struct.pack('>I5', floor)
    set(bucket_name, with_purges(bucket, is_damaged and inbox:sub(-PURGE_LEN) or inbox, math.max(depth, 1)))
    filed[#filed + 1] = name
  else
    set(name, inbox)
  end
end
if starts or count > 0 then
  set('sequence', digits(sequence))
  set('id', id)
  set('tail', tail)
end
if longest_hold > (number_at(8) or 0) then
  set('longest_hold', digits(longest_hold))
end

-- A moment that is more than a pause away was set before the clock went back.
local pause = listeners * PUSH_PAUSE_MICROS
local is_due = push_at <= now or push_at > now + pause or sequence - pushed >= LOG_WINDOW / 2
local pushes = starts or (pushed < sequence and is_due)
if pushes then
  set('pushed', digits(sequence))
  set('push_at', digits(math.min(math.max(push_at, now - (PUSH_BURST - 1) * pause), now) + pause))
end

-- A deletion first lets a write through at maxmemory. A replica can still be read, though it refuses both.
if changed > 0 and type(redis.pcall('HSET', log, unpack(changes))) == 'table' then
  local call = count > 0 and redis.call or redis.pcall
  call('HDEL', log, '')
  call('HSET', log, unpack(changes))
end
if #filed > 0 then
  redis.call('HDEL', log, unpack(filed))
end

local after = at_epoch == epoch and at_sequence or 0
local lacking, unsent_push = stretch(after), ''
if pushes then
  local push = 'log ' .. (pushed == after and lacking or stretch(pushed))
  local heard_by = redis.pcall('PUBLISH', log:match('^(.*):{') .. ':events', push)
  if type(heard_by) ~= 'number' then
    unsent_push, heard_by = push, 0
  end
  if heard_by ~= listeners then
    redis.pcall('HSET', log, 'listeners', digits(heard_by))
  end
  listeners = heard_by
end
local push_in = (pushes or pushed >= sequence) and 0 or push_at - now
local longest = math.max(longest_hold, number_at(8) or 0)
local knew_position = knows_position and 1 or 0
return { SYNCED, now, lacking, knew_position, longest, push_in, listeners, has_list and 1 or 0, unsent_push }
