-- Stores a record unless its place has a later one. Given a lease, it then frees that.
local records, lease = KEYS[1], KEYS[2]
local token, record, keep_for, variant, index, random = unpack(ARGV, 1, #ARGV - 1)

---@param present string|false
---@return boolean
local function is_outdated(present)
  if not present or #present < 12 or #record < 12 then
    return false
  end
  local fetched_at = struct.unpack('>I8', present, 5)
  if struct.unpack('>I8', record, 5) >= fetched_at then
    return false
  end
  -- The last argument is the time, on a server that keeps it from scripts.
  local time = ARGV[#ARGV] == '' and redis.call('TIME') or { 0, ARGV[#ARGV] }
  return fetched_at <= time[1] * 1000000 + time[2] + CLOCK_SLACK_MICROS
end

---@return boolean
local function put_if_newer()
  local found = variant and redis.pcall('HMGET', records, variant, 'main') or redis.pcall('HMGET', records, 'main')
  if found.err then
    redis.call('DEL', records)
  elseif is_outdated(found[1]) then
    return false
  end
  -- Redis checks maxmemory only until a script's first write, so no variant is deleted before this.
  if variant then
    redis.call('HSET', records, 'main', index, variant, record)
  else
    redis.call('HSET', records, 'main', record)
  end

  local others = {}
  for _, name in ipairs(found[#found] and redis.call('HKEYS', records) or {}) do
    if name ~= 'main' and name ~= variant then
      others[#others + 1] = name
    end
  end
  if not variant and #others > 0 then
    redis.call('HDEL', records, unpack(others))
  elseif #others >= MAX_VARIANTS then
    redis.call('HDEL', records, others[tonumber(random) % #others + 1])
  end

  local left = variant and #others > 0 and redis.call('PTTL', records) or 0
  if keep_for == '' then
    redis.call('PERSIST', records)
  elseif left >= 0 and left < tonumber(keep_for) then
    redis.call('PEXPIRE', records, keep_for)
  end
  return true
end

-- A refused write must not end the script, or the lease would stay held.
local was_taken, result = pcall(put_if_newer)
local woke = lease and release(lease, token) or 0
if not was_taken then
  return redis.error_reply(type(result) == 'table' and result.err or result)
end
return { result and 1 or 0, woke }
