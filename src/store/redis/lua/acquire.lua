-- Looks for a newer record, a pause and the awaited holder's note, and then takes the lease.
-- Each argument costs time, so those that are empty at the end are left out.
local records, lease, token, length = KEYS[1], KEYS[2], ARGV[1], ARGV[2]
local known_id, field = ARGV[3] or '', ARGV[4] or ''
local keep_for, looks_for, waited_for, stance = tonumber(ARGV[5] or ''), tonumber(ARGV[6] or ''), ARGV[7], ARGV[8]
local CHANGED, NOTED, WON, HELD, PAUSED, FREE = 0, 1, 2, 3, 4, 5
local POLL_MILLIS, NODE_LEN = 50, 18

-- A key of another type counts as absent.
local record = field ~= '' and redis.pcall('HGET', records, field) or redis.pcall('HGET', records, 'main')
local has_changed = type(record) == 'string' and record:sub(1, RECORD_ID_LEN) ~= known_id
-- If this is sent again after it has won, any other answer would leave the lease held by nobody.
if has_changed and redis.pcall('HGET', lease, 'holder') ~= token then
  return { CHANGED, record }
end

local holder, awaited, suspect, note_for, paused = read_lease(lease)
local remaining = (holder or paused or looks_for) and redis.call('PTTL', lease)
-- It would never run out, so it is damaged.
if remaining == -1 then
  redis.call('DEL', lease)
  holder, awaited, suspect, note_for, paused = false, false, false, false, false
end
-- A clock that is set back would draw out a pause, or the lease of a dead holder, by as much.
local longest = (holder or paused) and redis.call('HGET', lease, 'length')
if longest and remaining > (tonumber(longest) or remaining) then
  redis.call('PEXPIRE', lease, longest)
  remaining = tonumber(longest)
end
if paused then
  return { PAUSED, redis.call('HGET', lease, 'note') or '', math.max(remaining, 1) }
end
if waited_for and note_for and note_for:find(waited_for, 1, true) then
  return { NOTED, redis.call('HGET', lease, 'note') or '' }
end

if holder and holder ~= token and not (holder == waited_for and stance == 'takes over') then
  -- A full Redis refuses the mark, so no push will come.
  if not awaited and type(redis.pcall('HSET', lease, 'awaited', '1')) == 'table' then
    remaining = math.min(remaining, POLL_MILLIS)
  end
  local has_head = holder == waited_for and stance == 'has head'
  return { HELD, holder, math.max(remaining, 1), not has_head and redis.call('HGET', lease, 'head') or '' }
end

local is_own_suspect = suspect and suspect:sub(1, NODE_LEN) == token:sub(1, NODE_LEN)
if is_own_suspect and awaited and not holder and not (suspect == waited_for and stance == 'waits') then
  return { HELD, suspect, YIELD_MILLIS, '' }
end

-- Whoever takes the lease next must wake this caller, if it stays. No time is sent as less than a millisecond.
if looks_for then
  local is_marked = looks_for > 1 and type(redis.pcall('HSET', lease, 'awaited', '1')) == 'number'
  if is_marked and not holder and remaining < looks_for then
    redis.call('PEXPIRE', lease, ARGV[6])
  end
  return { FREE }
end

redis.call('HSET', lease, 'holder', token, 'length', length)
redis.call('PEXPIRE', lease, length)
if holder and holder ~= token then
  redis.call('HDEL', lease, 'head', 'suspect')
  suspect = false
end
if keep_for and type(record) == 'string' then
  local left = redis.call('PTTL', records)
  if left >= 0 and left < keep_for then
    redis.call('PEXPIRE', records, ARGV[5])
  end
end
if not suspect or is_own_suspect then
  return { WON, 0 }
end
return { WON, redis.call('HGET', lease, 'doubt') == 'slow' and 2 or 1 }
