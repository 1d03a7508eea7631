-- The hash `victims` marks each instance that a claim has named for eviction, so that no other names it.

local function is_named(uuid, claims, ignored)
  for claimant, claim in pairs(claims) do
    for _, victim in ipairs(not ignored[claimant] and claim.evict or NONE) do
      if victim == uuid then return true end
    end
  end
  return false
end

-- Its UUID may be used again, for an instance that nobody has been told to stop.
local function forget_victim(uuid, node)
  put('victims', uuid, nil)
  for _, claim in pairs(claims_on(node)) do
    local others = {}
    for _, victim in ipairs(claim.evict or NONE) do
      if victim ~= uuid then others[#others + 1] = victim end
    end
    if #others < #(claim.evict or NONE) then
      claim.evict = others[1] and others
      put_claim(claim)
      note_change(node)
    end
  end
end

local function settle_victims()
  if not next(changed_instances) and #ended_evictions == 0 or redis.call('EXISTS', key('victims')) == 0 then return end
  local claims = {} -- by node
  for _, ended in ipairs(ended_evictions) do
    local node = ended.claim.node
    claims[node] = claims[node] or claims_on(node)
    for _, uuid in ipairs(ended.claim.evict) do
      local mark = get_json('victims', uuid)
      if mark and mark.node == node and not mark.final then
        if ended.confirmed then
          put('victims', uuid, cjson.encode({node = node, final = true}))
        elseif not is_named(uuid, claims[node], NONE) then
          put('victims', uuid, nil)
        end
      end
    end
  end
  ended_evictions = {}
  for uuid in pairs(changed_instances) do
    local mark = get_json('victims', uuid)
    local has_left = mark and not report_of(uuid, mark.node) and (get_json('claims', uuid) or NONE).node ~= mark.node
    if has_left then forget_victim(uuid, mark.node) end
  end
end
