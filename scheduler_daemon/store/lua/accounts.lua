-- What each project holds. An instance is charged once, in each class for the most that it holds on any node.
-- The hash `owners` keeps each instance's charge, and `accounts` the sums by project.

local OWNER_FIELDS = {'project_id', 'preemptible', 'reservation'}

local accounts, charges = {}, {}

local function account_of(project)
  if not accounts[project] then
    local stored = get_json('accounts', project) or {}
    accounts[project] = {held = stored.held or {}, preemptible = stored.preemptible or {}, drawn = stored.drawn or {}}
  end
  return accounts[project]
end

local function charge_of(uuid, claim)
  local holders = {claim and claim.instance or nil}
  for _, node in ipairs(nodes_listing(uuid)) do holders[#holders + 1] = listed_on(node)[uuid] end
  local charge = {preemptible = #holders > 0 or nil}
  for _, holder in ipairs(holders) do
    charge.project_id, charge.reservation = charge.project_id or holder.project_id, charge.reservation or holder.reservation
    charge.preemptible = charge.preemptible and holder.preemptible or nil
    local devices = {}
    for _, use in ipairs(holder.pci_devices or NONE) do
      add_to(devices, 'PCI:' .. use.vendor_id .. ':' .. use.product_id, use.count or 1)
    end
    for _, amounts in ipairs({holder.resources, devices}) do
      for class, amount in pairs(amounts) do
        charge.holds = charge.holds or {}
        charge.holds[class] = math.max(amount, charge.holds[class] or 0)
      end
    end
  end
  return has_owner(charge) and charge or nil
end

local function count_charge(charge, sign)
  if not (charge and charge.project_id) then return end
  local account, name = account_of(charge.project_id), charge.reservation
  if name then account.drawn[name] = account.drawn[name] or {} end
  for class, amount in pairs(charge.holds or NONE) do
    add_to(charge.preemptible and account.preemptible or account.held, class, sign * amount)
    if name then add_to(account.drawn[name], class, sign * amount) end
  end
  if name and not next(account.drawn[name]) then account.drawn[name] = nil end
end

-- Charge an instance as if it had this claim, in memory. Returns its last charge and its new one.
local function recharge(uuid, claim)
  local old, new = charges[uuid], charge_of(uuid, claim)
  if old == nil then old = get_json('owners', uuid) end
  count_charge(old, -1)
  count_charge(new, 1)
  charges[uuid] = new or false
  return old, new
end

local function save_account(project, account)
  for field, totals in pairs(account) do
    if not next(totals) then account[field] = nil end
  end
  if next(account) then
    redis.call('HSET', key('accounts'), project, cjson.encode(account))
  else
    redis.call('HDEL', key('accounts'), project)
  end
end

local function save_accounts()
  for uuid in pairs(changed_instances) do
    local old, new = recharge(uuid, get_json('claims', uuid))
    if new then
      redis.call('HSET', key('owners'), uuid, cjson.encode(new))
    elseif old then
      redis.call('HDEL', key('owners'), uuid)
      note_former(uuid, 'owner', cjson.encode(old)) -- it may yet be reported, late or after a gap
    end
  end
  for project, account in pairs(accounts) do save_account(project, account) end
  accounts, charges, changed_instances = {}, {}, {}
end
