-- What the scripts for the purge log share. It is put before each of them.
--
-- The log is one hash, so Redis cannot lose a part of it. A mark is a target's 8 bytes, and a byte that makes it soft.
-- A bucket is a field with a name of two bytes. It holds its floor, and then the last purge of each mark, oldest first.
local SEQUENCE_LEN, PURGE_LEN, PAGE = 5, 11, 64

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

---@param bucket string
---@param mark string
---@param sequence number
---@param depth number
---@return string
local function with_purge(bucket, mark, sequence, depth)
  -- A damaged one has forgotten all that came before.
  if #bucket % PURGE_LEN ~= SEQUENCE_LEN then
    bucket = struct.pack('>I5', sequence)
  end
  local fingerprint = mark:sub(4, 9)
  local at = bucket:find(fingerprint, SEQUENCE_LEN + 1, true)
  while at and (at - SEQUENCE_LEN - 1) % PURGE_LEN ~= 0 do
    at = bucket:find(fingerprint, at + 1, true)
  end
  if at then
    bucket = bucket:sub(1, at - 1) .. bucket:sub(at + PURGE_LEN)
  end
  -- The sequence number of the last purge that is dropped stays, as the new floor.
  local surplus = #bucket - SEQUENCE_LEN - (depth - 1) * PURGE_LEN
  if surplus > 0 then
    bucket = bucket:sub(surplus + 1)
  end
  return bucket .. fingerprint .. struct.pack('>I5', sequence)
end
