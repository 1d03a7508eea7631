-- An operator says that the store holds what it should, so scheduling may go on after a loss.

set_meta('vouched', math.max(now, meta_number('revision')))
return redis.call('HDEL', key('meta'), 'lost')
