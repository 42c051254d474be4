-- A game world whose entities are tables, strings and closures, replaced at random.
math.randomseed(1)

local function spawn(id)
  local entity = { name = "entity " .. id, position = { x = id % 97, y = id % 89 }, items = {} }
  for slot = 1, math.random(8) do
    entity.items[slot] = { kind = ("item"):rep(slot) .. id % 50, weight = slot }
  end
  entity.describe = function() return entity.name .. " with " .. #entity.items end
  return entity
end

local world = {}
for id = 1, 30000 do world[id] = spawn(id) end
for turn = 1, 9 do
  local log = {}
  for event = 1, 12000 do
    local id = math.random(#world)
    log[event] = world[id].describe()
    world[id] = spawn(turn * event)
  end
  print(#table.concat(log, "\n"))
end
