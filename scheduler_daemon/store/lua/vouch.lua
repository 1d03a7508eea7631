-- An operator says that the store holds what it should, so scheduling may go on after a loss.
-- A load says so only if it brought the kind of data that was lost. Returns whether there was a stop, and is.

if meta.lost and call.restored and not call.restored[meta.lost] then
  return {1, 1}
end
set_meta('vouched', math.max(now, meta_number('revision')))
return {redis.call('HDEL', key('meta'), 'lost'), 0}
