-- Counts as a use of a URL's records, and says whether they have this field, without reading it.
local records, field = KEYS[1], ARGV[1]

for _, name in ipairs(redis.pcall('HKEYS', records)) do
  if name == field then
    return { 1 }
  end
end
return { 0 }
