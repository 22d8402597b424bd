-- What the scripts for the purge log share. It is put before each of them.
--
-- The log is one hash, so Redis cannot lose a part of it. A mark is a target's 8 bytes, and a byte that makes it soft.
-- A bucket is a field with a name of two bytes. It holds its floor, and then the last purge of each mark, oldest first.
local FINGERPRINT_LEN, SEQUENCE_LEN, PURGE_LEN, PAGE = 6, 5, 11, 64

-- Lua's own conversion keeps only 14 digits, and an epoch has 16.
---@param number number
---@return string
local function digits(number)
  return string.format('%.0f', number)
end

---@param mark string
---@return string
local function bucket_of(mark)
  local high, low = mark:byte(1, 2)
  return string.char(high % (BUCKETS / 256), low)
end

---@param mark string
---@param sequence number
---@return string
local function purge_of(mark, sequence)
  return struct.pack('>c6I5', mark:sub(4, 9), sequence)
end

-- Takes out the purge that has the same mark as `purge`. The list's purges begin after `offset` bytes.
---@param list string
---@param offset integer
---@param purge string
---@return string
local function without(list, offset, purge)
  local fingerprint = purge:sub(1, FINGERPRINT_LEN)
  local at = list:find(fingerprint, offset + 1, true)
  while at and (at - offset - 1) % PURGE_LEN ~= 0 do
    at = list:find(fingerprint, at + 1, true)
  end
  return at and list:sub(1, at - 1) .. list:sub(at + PURGE_LEN) or list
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
    bucket = without(bucket, SEQUENCE_LEN, purges:sub(at, at + PURGE_LEN - 1))
  end
  -- The sequence number of the last purge that is dropped stays, as the new floor.
  return (bucket .. purges):sub(-SEQUENCE_LEN - depth * PURGE_LEN)
end
