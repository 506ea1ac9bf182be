# For examples/predict.py. Each table is one of Ergast's Formula 1 database, as RelBench has them.
output: graphs/formula1
parts: 2
fill_value: 0
nodes:
  driver: {table: lake/drivers, id: driverId, features: [dob]}
  constructor: {table: lake/constructors, id: constructorId, features: [nationality], transforms: {nationality: category}}
  race: {table: lake/races, id: raceId, time: date, features: [round], transforms: {round: standardize}}
  result:
    table: lake/results
    id: resultId
    time: date
    features: [grid, position, positionOrder, points, laps, statusId]
    transforms: {grid: log1p, position: log1p, positionOrder: log1p, points: log1p, laps: log1p, statusId: category}
    foreign_keys: {driverId: driver, raceId: race, constructorId: constructor}
  qualifying:
    table: lake/qualifying
    id: qualifyId
    time: date
    features: [position]
    transforms: {position: log1p}
    foreign_keys: {driverId: driver, raceId: race, constructorId: constructor}
  standing:
    table: lake/driver_standings
    id: driverStandingsId
    time: date
    features: [points, position, wins]
    transforms: {points: log1p, position: log1p, wins: log1p}
    foreign_keys: {driverId: driver, raceId: race}
