#pragma once

#include "runtime/worker/cuda/api.hpp"

#include <memory>

namespace regroup::runtime {

struct unload_module {
  void operator()(CUmodule module) const { driver().cuModuleUnload(module); }
};

/// Owns an image of regroup's own, loaded into the current context.
class own_module {
public:
  explicit own_module(const void* image) {
    CUmodule loaded = nullptr;
    REGROUP_CU(cuModuleLoadData, &loaded, image);
    module_.reset(loaded);
  }

  CUfunction operator[](const char* name) const {
    CUfunction function = nullptr;
    REGROUP_CU(cuModuleGetFunction, &function, module_.get(), name);
    return function;
  }

private:
  std::unique_ptr<CUmod_st, unload_module> module_;
};

} // namespace regroup::runtime
