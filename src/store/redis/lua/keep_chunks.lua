-- Sets how long chunks stay, without reading them. Returns how many of them are there.
local keep_for, only_longer = tonumber(ARGV[1]), ARGV[2] == '1'

local present = 0
for _, chunk in ipairs(KEYS) do
  local left = redis.call('PTTL', chunk)
  if left ~= -2 then
    present = present + 1
    if keep_for == 0 then
      redis.call('DEL', chunk)
    elseif left < keep_for or not only_longer then
      redis.call('PEXPIRE', chunk, ARGV[1])
    else
      -- Unlike PTTL, it counts as a use.
      redis.pcall('STRLEN', chunk)
    end
  end
end
return { present }
