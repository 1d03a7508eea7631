-- Note whether a flavor is short of room. Returns 1 to the one caller that first finds it so.

local last = get_json('shortages', call.flavor) or {low = false, at = 0}
if call.low == last.low or call.at < last.at then
  return 0 -- no news, or older news than another worker's
end
redis.call('HSET', key('shortages'), call.flavor, cjson.encode({low = call.low, at = call.at}))
return call.low and 1 or 0
