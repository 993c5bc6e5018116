// How a step's tokens are spread over the experts of an MoE layer. A route is one token's choice of
// one expert: token t has the routes from t·TOP_K on, best first.
//
// Every buffer between the dispatch and the combine has a row for each route, sorted by expert. An
// expert's rows are padded, so that no TMA store of one reaches the next. Padding holds anything.
//
// The first grouped GEMM lets no later kernel start until the routing is complete. Those kernels
// may therefore read the routing, with load_routed, before they have waited for the ones before.
#pragma once
#include "common.cuh"

struct alignas(16) Route {
  int expert;
  int rank;  // among the expert's routes
  int row;
  float weight;
};

// The rows that a grouped GEMM multiplies at once by one expert's weights.
struct alignas(16) ExpertTile {
  int expert, first_row, rows;
  int is_only;  // the expert has no other tile
};

struct Routing {
  Route* routes;
  ExpertTile* tiles;
  int* tile_count;
};

// Loads past L1, which may still hold the routing of the layer before.
template <class T>
DEVICE T load_routed(const T& from) {
  T value;
  int* to = reinterpret_cast<int*>(&value);
  if constexpr (sizeof(T) == 4) asm volatile("ld.global.cg.b32 %0, [%1];" : "=r"(to[0]) : "l"(&from) : "memory");
  else
    asm volatile("ld.global.cg.v4.b32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "l"(&from)
                 : "memory");
  return value;
}
