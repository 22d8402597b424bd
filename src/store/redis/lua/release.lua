-- Frees a lease whose fill stores nothing.
return { 1, release(KEYS[1], unpack(ARGV)) }
