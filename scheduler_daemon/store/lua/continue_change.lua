-- Apply the next batch of a committed change. Returns how many are left.

local packed = redis.call('LINDEX', key('unfinished'), 0)
if packed then
  note_operator_write()
  apply_batch(cjson.decode(packed))
  redis.call('LPOP', key('unfinished'))
end
return redis.call('LLEN', key('unfinished'))
