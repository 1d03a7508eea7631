-- Every script that writes ends with this, which saves what it has changed in memory.

local function finish(request_texts)
  save_records(request_texts)
  settle_victims()
  save_accounts()
  count_reserved_shared_pools()
  for pool, amount in pairs(unsaved_shared_use()) do
    if redis.call('HINCRBY', key('shared'), pool, string.format('%.0f', amount)) == 0 then
      redis.call('HDEL', key('shared'), pool)
    end
  end
  local curated, others = {}, {}
  for node in pairs(changed_states) do
    local state = states[node]
    local list = state and (not state.agent or state.disabled or state.forced_down) and curated or others
    list[#list + 1] = node
    if state then
      -- An empty table has no one JSON form.
      state.reported = next(state.reported) and state.reported or nil
      state.pending = next(state.pending) and state.pending or nil
    end
    put('states', node, state and cjson.encode(state) or nil)
  end
  call_with_all('SADD', 'curated', curated)
  call_with_all('SREM', 'curated', others)
  states, changed_states = {}, {}
  if #changes > 0 then
    close_entry()
  end
end
