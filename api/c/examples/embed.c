// Sets a log callback, runs a graph and generates text.
//
//   cc embed.c $(pkg-config --cflags --libs kvern) -o embed
//   ./embed HuggingFaceTB/SmolLM2-135M-Instruct "What is the capital of France?"

#include <stdio.h>
#include <stdlib.h>

#include <kvern.h>

static void check(kvern_status status) {
    if (status != KVERN_OK) {
        fprintf(stderr, "error %d: %s\n", status, kvern_last_error());
        exit(1);
    }
}

static void write_log(kvern_log_level level, const char *text, void *file) {
    if (level <= KVERN_LOG_INFO) {
        fprintf(file, "[kvern] %s\n", text);
    }
}

static bool write_piece(const char *text, size_t len, void *file) {
    return fwrite(text, 1, len, file) == len && fflush(file) == 0;
}

static void run_graph(const kvern_device *device) {
    const int64_t shape[] = {3, 2};
    const float matrix[] = {1, 0, 0, 1, 1, 1};
    kvern_weights *weights;
    check(kvern_weights_new(&weights));
    check(kvern_weights_insert(weights, "w", KVERN_F32, shape, 2, matrix, sizeof matrix));

    kvern_graph *g;
    check(kvern_graph_new(&g));
    kvern_dim rows = kvern_graph_count(g, "rows", 100);
    kvern_tensor x = kvern_graph_input(g, "x", KVERN_F32, (kvern_dim[]){rows, 2}, 2);
    kvern_tensor w = kvern_graph_weight(g, "w", KVERN_F32, shape, 2);
    check(kvern_graph_output(g, "y", kvern_linear(g, x, w)));

    kvern_session *session;
    check(kvern_session_new(device, g, weights, &session));
    kvern_graph_free(g);
    kvern_weights_free(weights);

    float y[3];
    kvern_count count = {"rows", 1};
    kvern_input input = {"x", KVERN_F32, (float[]){3, 4}, 2};
    check(kvern_session_run(session, &count, 1, &input, 1));
    check(kvern_session_output(session, "y", y, 3, NULL));
    printf("y = [%g, %g, %g]\n", y[0], y[1], y[2]);
    kvern_session_free(session);
}

static void answer(const kvern_device *device, const char *source, const char *question) {
    kvern_model_options loading;
    check(kvern_model_options_init(&loading, sizeof loading));
    loading.device = device;
    kvern_model *model;
    check(kvern_model_load(source, &loading, &model));

    kvern_generate_options options;
    check(kvern_generate_options_init(&options, sizeof options));
    options.temperature = 0;
    options.max_tokens = 32;
    kvern_message message = {KVERN_ROLE_USER, question};
    check(kvern_model_chat(model, &message, 1, &options, write_piece, stdout, NULL));
    putchar('\n');
    kvern_model_free(model);
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL QUESTION\n", argv[0]);
        return 2;
    }
    kvern_log_set(write_log, stderr);
    kvern_device *device;
    check(kvern_device_new(NULL, 0, &device));
    run_graph(device);
    answer(device, argv[1], argv[2]);
    kvern_device_free(device);
    kvern_log_set(NULL, NULL);
}
