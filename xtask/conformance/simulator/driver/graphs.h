// Work that a stream has captured.

#pragma once

#include "driver.h"

namespace simulator {

class Graph {
  public:
    void add(Work work);
    // The number of kernels and the bytes read back.
    std::string summary() const;
    Result replay() const;

  private:
    // An address among some work's arguments, and what it lay in at the capture.
    struct Reference {
        size_t work;
        const void* address;
        bool was_mapped;
        uint64_t reservation;
    };

    std::vector<Work> works;
    std::vector<Reference> references;
};

}  // namespace simulator
