// Streams, which do their work at once or capture it, and the calls that a capture forbids.

#include <set>
#include <thread>

#include "graphs.h"

namespace simulator {

constexpr unsigned NON_BLOCKING = 1, GLOBAL_CAPTURE = 0;

struct Capture {
    std::thread::id thread;
    // Whether it forbids other threads to allocate too.
    bool is_global;
    bool is_spoilt = false;
    Graph graph = {};
};

struct Stream {
    int card;
    bool waits_for_null_stream;
    std::unique_ptr<Capture> capture = nullptr;
};

static std::set<Stream*> streams;

static Result check_stream(Stream* stream) {
    return !stream || (streams.count(stream) && stream->card == current_card()) ? SUCCESS : INVALID_HANDLE;
}

// Spoils the capture of each stream that a call conflicts with, and gives `error` if there is one.
template <class Conflicts>
static Result spoil(Result error, Conflicts conflicts) {
    Result result = SUCCESS;
    for (Stream* stream : streams) {
        if (stream->capture && conflicts(*stream)) stream->capture->is_spoilt = true, result = error;
    }
    return result;
}

Result refuse_in_capture() {
    return spoil(CAPTURE_UNSUPPORTED, [](const Stream& stream) {
        return stream.capture->is_global || stream.capture->thread == std::this_thread::get_id();
    });
}

// For a call that needs the stream's work done now.
static Result check_not_capturing(Stream* stream) {
    TRY(check_stream(stream));
    if (stream) return spoil(CAPTURE_UNSUPPORTED, [&](const Stream& other) { return &other == stream; });
    return spoil(CAPTURE_IMPLICIT, [](const Stream& other) {
        return other.card == current_card() && other.waits_for_null_stream;
    });
}

Result submit(Stream* stream, const char* call, const std::string& details, Work work) {
    TRY(check_stream(stream));
    log_call(call, details);
    if (stream && stream->capture) {
        if (stream->capture->is_spoilt) return CAPTURE_INVALIDATED;
        return stream->capture->graph.add(std::move(work)), SUCCESS;
    }
    TRY(check_not_capturing(stream));
    return work.perform();
}

#pragma GCC visibility push(default)
extern "C" {

Result cuStreamCreate(Stream** stream, unsigned flags) {
    IN_CONTEXT;
    return streams.insert(*stream = new Stream{current_card(), !(flags & NON_BLOCKING)}), SUCCESS;
}

Result cuStreamDestroy_v2(Stream* stream) {
    IN_CONTEXT;
    return streams.erase(stream) ? (delete stream, SUCCESS) : INVALID_HANDLE;
}

Result cuStreamSynchronize(Stream* stream) {
    IN_CONTEXT;
    TRY(check_not_capturing(stream));
    return drain(), SUCCESS;
}

Result cuCtxSynchronize() {
    IN_CONTEXT;
    TRY(spoil(CAPTURE_UNSUPPORTED, [](const Stream& stream) { return stream.card == current_card(); }));
    return drain(), SUCCESS;
}

Result cuStreamBeginCapture_v2(Stream* stream, unsigned mode) {
    IN_CONTEXT;
    TRY(check_stream(stream));
    if (!stream) return CAPTURE_UNSUPPORTED;
    if (stream->capture) return ILLEGAL_STATE;
    return stream->capture.reset(new Capture{std::this_thread::get_id(), mode == GLOBAL_CAPTURE}), SUCCESS;
}

Result cuStreamEndCapture(Stream* stream, Graph** graph) {
    IN_CONTEXT;
    TRY(check_stream(stream));
    if (!stream || !stream->capture) return ILLEGAL_STATE;
    if (stream->capture->thread != std::this_thread::get_id()) return CAPTURE_WRONG_THREAD;
    std::unique_ptr<Capture> capture = std::move(stream->capture);
    *graph = capture->is_spoilt ? nullptr : new Graph(std::move(capture->graph));
    return *graph ? SUCCESS : CAPTURE_INVALIDATED;
}

Result cuGraphLaunch(const Graph* executable, Stream* stream) {
    IN_CONTEXT;
    if (!executable) return INVALID_VALUE;
    TRY(check_not_capturing(stream));
    return log_call(__func__, executable->summary()), executable->replay();
}
}
#pragma GCC visibility pop

}  // namespace simulator
