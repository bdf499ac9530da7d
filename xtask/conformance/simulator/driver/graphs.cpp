// A graph replays its work with the arguments of the capture, once it has checked that they are not stale.

#include "graphs.h"

#include <stdio.h>

#include "../card/regions.h"

namespace simulator {

void Graph::add(Work work) {
    for (const void* word : work.words) {
        Reference reference{works.size(), word, holder(regions, word) != nullptr, reservation_number(word)};
        if (reference.was_mapped || reference.reservation) references.push_back(reference);
    }
    works.push_back(std::move(work));
}

std::string Graph::summary() const {
    size_t kernels = 0, bytes = 0;
    for (const Work& work : works) kernels += work.is_launch, bytes += work.bytes_read_back;
    return std::to_string(kernels) + " " + std::to_string(bytes);
}

// Memory that is mapped again in the same reservation is as good as the old, on a card too.
Result Graph::replay() const {
    for (auto [work, address, was_mapped, reservation] : references) {
        if ((was_mapped && !holder(regions, address)) || reservation != reservation_number(address)) {
            fprintf(stderr, "simulator: %s: a stale graph argument: %p has been freed or unmapped since the capture\n",
                    works[work].name.c_str(), address);
            return LAUNCH_FAILED;
        }
    }
    drain();
    for (const Work& work : works) {
        if (work.is_launch && work.module.expired()) {
            fprintf(stderr, "simulator: %s: a stale graph: its module has been unloaded\n", work.name.c_str());
            return LAUNCH_FAILED;
        }
        TRY(work.perform());
    }
    return drain(), SUCCESS;
}

#pragma GCC visibility push(default)
extern "C" {

Result cuGraphInstantiateWithFlags(Graph** executable, const Graph* graph) {
    IN_CONTEXT;
    return graph ? (*executable = new Graph(*graph), SUCCESS) : INVALID_VALUE;
}

Result cuGraphDestroy(Graph* graph) { return graph ? (delete graph, SUCCESS) : INVALID_VALUE; }
Result cuGraphExecDestroy(Graph* executable) { return cuGraphDestroy(executable); }
}
#pragma GCC visibility pop

}  // namespace simulator
