-- An operator says that the store holds what it should. Returns whether scheduling had stopped.

local had_stopped = meta.lost and 1 or 0
end_loss(math.max(now, meta_number('revision')))
return had_stopped
