-- What the scripts for the purge log share. It is put before each of them.
--
-- The log is one hash, so Redis cannot lose a part of it. A mark is a target's 8 bytes, and a byte that makes it soft.
-- A bucket is a field with a name of two bytes. It holds its floor, and then the last purge of each mark, oldest first.
local FINGERPRINT_LEN, SEQUENCE_LEN, PURGE_LEN, PAGE = 6, 5, 11, 64

-- Each call and each new string counts, since these run for every mark.
local char, find, sub, pack_bytes, unpack_bytes = string.char, string.find, string.sub, struct.pack, struct.unpack

-- Lua's own conversion keeps only 14 digits, and an epoch has 16.
---@param number number
---@return string
local function digits(number)
  return string.format('%.0f', number)
end

-- Reads the mark that begins at `at`. An inbox has its bucket's name and a plus.
---@param marks string
---@param at integer
---@return string inbox, string fingerprint
local function read_mark(marks, at)
  local high, low, fingerprint = unpack_bytes('BBxc6', marks, at)
  return char(high % (BUCKETS / 256), low, 43), fingerprint
end

-- Takes out the purge of one mark. The list's purges begin after `offset` bytes.
---@param list string
---@param offset integer
---@param fingerprint string
---@return string
local function without(list, offset, fingerprint)
  local at = find(list, fingerprint, offset + 1, true)
  while at and (at - offset - 1) % PURGE_LEN ~= 0 do
    at = find(list, fingerprint, at + 1, true)
  end
  return at and sub(list, 1, at - 1) .. sub(list, at + PURGE_LEN) or list
end

---@param inbox string
---@param fingerprint string
---@param sequence number
---@return string
local function with_purge(inbox, fingerprint, sequence)
  return without(inbox, 0, fingerprint) .. pack_bytes('>c6I5', fingerprint, sequence)
end

---@param bucket string
---@param purges string At least one, oldest first, and each of another mark
---@param depth number
---@return string
local function with_purges(bucket, purges, depth)
  -- A damaged one has forgotten all that came before.
  if #bucket % PURGE_LEN ~= SEQUENCE_LEN then
    bucket = purges:sub(-SEQUENCE_LEN)
  end
  for at = 1, #purges, PURGE_LEN do
    bucket = without(bucket, SEQUENCE_LEN, sub(purges, at, at + FINGERPRINT_LEN - 1))
  end
  -- The sequence number of the last purge that is dropped stays, as the new floor.
  return (bucket .. purges):sub(-SEQUENCE_LEN - depth * PURGE_LEN)
end
