// cp.async. A copy lands as late as it may, at the wait that covers it, and its target is poisoned until then.

#include <string.h>

#include "accesses.h"
#include "races.h"
#include "scheduler.h"

namespace simulator {

struct Copy {
    Words words;
    size_t offset;
    unsigned group;
};

// A thread's copies in flight, oldest first.
struct Copies {
    std::vector<Copy> list;
    unsigned closed_groups;
};

static Copies copies[MOST_THREADS];
static bool has_copies;

void copy_async(void* to, const void* from, bool is_read) {
    NOTE_CALLER;
    Copies& own = copies[thread_index.x];
    Copy copy{Words{}, shared_offset(to, sizeof(Words), sizeof(Words), "copy_async"), own.closed_groups};
    if (is_read) {
        if (Address(from) % sizeof(Words)) fault("a misaligned access: copy_async from %p", from);
        check_global(from, sizeof(Words), false);
        copy.words = *static_cast<const Words*>(from);
    }
    if (tracks_races()) races::begin_copy(copy.offset);
    memset(to, POISON, sizeof(Words));
    own.list.push_back(copy);
    has_copies = true;
}

void commit_copies() { copies[thread_index.x].closed_groups++; }

void wait_for_copies(unsigned pending) {
    Copies& own = copies[thread_index.x];
    auto copy = own.list.begin();
    for (; copy != own.list.end() && own.closed_groups - copy->group > pending; ++copy) {
        *reinterpret_cast<Words*>(shared + copy->offset) = copy->words;
        if (tracks_races()) races::end_copy(copy->offset);
    }
    own.list.erase(own.list.begin(), copy);
}

void forget_copies() {
    for (unsigned thread = 0; has_copies && thread < running->threads; thread++) {
        for (const Copy& copy : copies[thread].list) races::end_copy(copy.offset);
        copies[thread].list.clear();
    }
    has_copies = false;
}

}  // namespace simulator
