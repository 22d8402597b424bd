-- What the scripts for a lease share. It is put before each of them.
--
-- A lease is a hash. `holder` is a token, `awaited` says that a node waits for a push, and `head` is the entry whose
-- body is arriving. `suspect` is the token of a holder whose origin is in doubt, and `doubt` says why. `note` is for
-- those who awaited a token in `note_for`, and for everyone if `paused` is set. `length` is the hold's or the pause's.

---@param lease string
---@return string|false holder, string|false awaited, string|false suspect, string|false note_for, string|false paused
local function read_lease(lease)
  local fields = redis.pcall('HMGET', lease, 'holder', 'awaited', 'suspect', 'note_for', 'paused')
  if fields.err then
    redis.call('DEL', lease)
  end
  return fields[1], fields[2], fields[3], fields[4], fields[5]
end

-- Scripts do not roll back, so a user without the channel has still done the rest.
---@param lease string
local function wake_waiters(lease)
  redis.pcall('PUBLISH', lease:match('^(.*):{') .. ':events', 'lease ' .. lease:sub(-64))
end

-- Frees the lease unless another token holds it, and leaves what `parting` names. A suspect that has its answer after
-- all frees it too. Returns 1 if it woke the waiters.
---@param lease string
---@param token string
---@param parting 'failed'|'slow'|'note'|'pause'|nil
---@param keep_for string?
---@param note string?
---@return integer
local function release(lease, token, parting, keep_for, note)
  local holder, awaited, suspect, note_for, paused = read_lease(lease)
  local wakes = awaited or holder ~= token
  local has_answered = suspect == token and parting == 'note'
  if holder == token or has_answered or not (holder or paused or (note_for and note_for:find(token, 1, true))) then
    -- A deletion first lets the rest through at maxmemory.
    redis.call('DEL', lease)
    local fields = (parting == 'failed' or parting == 'slow')
        and { 'suspect', token, 'doubt', parting, awaited and 'awaited' or nil, awaited or nil }
      or parting == 'note' and wakes and { 'note', note, 'note_for', token .. (suspect or '') .. (holder or '') }
      or parting == 'pause' and { 'note', note, 'paused', '1', 'length', keep_for }
    if fields then
      redis.call('HSET', lease, unpack(fields))
      redis.call('PEXPIRE', lease, keep_for)
    end
  end
  if wakes then
    wake_waiters(lease)
  end
  return wakes and 1 or 0
end
