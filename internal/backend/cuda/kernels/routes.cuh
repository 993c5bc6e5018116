// How a step's tokens are spread over the experts of a mixture. Token t has the routes from t·CHOSEN
// on, best first, and every buffer between the router and the mix has a row for each route.
#pragma once
#include "common.cuh"

struct Route {
  int expert;
  int place;  // among the expert's routes
  float share;
};

// Up to TILE routes of one expert, as a run of Routing.order.
struct alignas(16) Tile {
  int expert, first, count;
};

struct Routing {
  Route* routes;
  int* order;  // the routes' indexes, sorted by expert
  Tile* tiles;
  int* tile_count;
};
