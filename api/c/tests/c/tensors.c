// Weights, graphs and sessions, used rightly and wrongly.

#include "check.h"

#define ARGUMENT KVERN_ERROR_ARGUMENT

static const int64_t SHAPE[] = {3, 2};
static const float MATRIX[] = {1, 0, 0, 1, 1, 1};

static kvern_device *device;

static kvern_weights *saved_and_loaded(void) {
    kvern_weights *made, *loaded;
    OK(kvern_weights_new(&made));
    OK(kvern_weights_insert(made, "w", KVERN_F32, SHAPE, 2, MATRIX, sizeof MATRIX));
    OK(kvern_weights_convert(made, "w", KVERN_F16));
    OK(kvern_weights_insert_uniform(made, "small", SHAPE, 2, 0.01f, 1));
    OK(kvern_weights_insert_normal(made, "gone", SHAPE, 1, 1.0f, 1));
    OK(kvern_weights_remove(made, "gone"));
    OK(kvern_weights_save(made, "w.safetensors"));
    kvern_weights_free(made);
    OK(kvern_weights_load("w.safetensors", &loaded));
    return loaded;
}

static void weights_describe_themselves(const kvern_weights *weights) {
    size_t len;
    char name[6];
    int64_t shape[6];
    float values[7] = {0};
    kvern_dtype dtype;
    OK(kvern_weights_len(weights, &len));
    CHECK(len == 2);
    OK(kvern_weights_name(weights, 0, name, sizeof name, &len));
    CHECK(len == 6 && !strcmp(name, "small"));
    OK(kvern_weights_dtype(weights, "w", &dtype));
    OK(kvern_weights_shape(weights, "w", shape, 6, &len));
    CHECK(dtype == KVERN_F16 && len == 2 && !memcmp(shape, SHAPE, sizeof SHAPE));

    OK(kvern_weights_values(weights, "w", NULL, 0, &len));
    CHECK(len == 6);
    REFUSED(kvern_weights_values(weights, "w", values, 5, &len), KVERN_ERROR_CAPACITY, "has 6 elements");
    REFUSED(kvern_weights_values(weights, "w", values, 7, NULL), KVERN_ERROR_CAPACITY, "capacity is 7");
    CHECK(values[0] == 0);
    OK(kvern_weights_values(weights, "w", values, 7, &len));
    CHECK(!memcmp(values, MATRIX, sizeof MATRIX));
}

static void wrong_weights_are_refused(kvern_weights *weights) {
    REFUSED(kvern_weights_insert(weights, NULL, KVERN_F32, SHAPE, 2, MATRIX, 24), ARGUMENT, "name is NULL");
    REFUSED(kvern_weights_insert(weights, "\xff", KVERN_F32, SHAPE, 2, MATRIX, 24), ARGUMENT, "not UTF-8");
    REFUSED(kvern_weights_insert(weights, "w", 999, SHAPE, 2, MATRIX, 24), ARGUMENT, "999 is no kvern_dtype");
    REFUSED(kvern_weights_insert(weights, "w", KVERN_F32, NULL, 2, MATRIX, 24), ARGUMENT, "shape is NULL");
    REFUSED(kvern_weights_insert(weights, "w", KVERN_F32, SHAPE, 2, NULL, 24), ARGUMENT, "data is NULL");
    REFUSED(kvern_weights_insert(weights, "w", KVERN_F32, SHAPE, 2, MATRIX, 6), ARGUMENT, "24 bytes, not 6");
    REFUSED(kvern_weights_insert(weights, "w", KVERN_F32, SHAPE, SIZE_MAX, MATRIX, 24),
            ARGUMENT, "cannot have");
    REFUSED(kvern_weights_insert_normal(weights, "w", (int64_t[]){-1}, 1, 1, 0), ARGUMENT, "negative");
    REFUSED(kvern_weights_convert(weights, "w", KVERN_Q8_0), ARGUMENT, "not whole Q8_0 blocks");
    REFUSED(kvern_weights_values(weights, "w", NULL, 6, NULL), ARGUMENT, "buffer is NULL");
    REFUSED(kvern_weights_name(weights, 2, NULL, 0, NULL), ARGUMENT, "no tensor 2 among 2");
    REFUSED(kvern_weights_len(weights, NULL), ARGUMENT, "len is NULL");
    REFUSED(kvern_weights_save(weights, NULL), ARGUMENT, "path is NULL");
    REFUSED(kvern_weights_load("absent.gguf", &weights), KVERN_ERROR_FILE, "absent.gguf");
    CHECK(weights == NULL);
}

static kvern_graph *new_graph(void) {
    kvern_graph *g;
    OK(kvern_graph_new(&g));
    return g;
}

static void expect_mistake(kvern_graph *g, kvern_status status, const char *cause) {
    kvern_session *session;
    REFUSED(kvern_graph_output(g, NULL, 0), status, cause);
    REFUSED(kvern_session_new(device, g, NULL, &session), status, cause);
    CHECK(session == NULL);
    kvern_graph_free(g);
}

static void a_graph_keeps_its_first_mistake(kvern_tensor foreign) {
    kvern_graph *g = new_graph();
    kvern_tensor a = kvern_graph_input(g, "a", KVERN_F32, SHAPE, 2);
    kvern_binary(g, a, KVERN_BINARY_ADD, kvern_graph_input(g, "b", KVERN_F32, SHAPE, 1));
    expect_mistake(g, KVERN_ERROR_GRAPH, "[3, 2] and [3]");

    g = new_graph();
    kvern_binary(g, kvern_graph_input(g, "a", KVERN_F32, SHAPE, 2), KVERN_BINARY_ADD, foreign);
    expect_mistake(g, ARGUMENT, "no tensor of this graph");

    g = new_graph();
    CHECK(kvern_graph_input(g, "a", 999, SHAPE, 2) == 0);
    expect_mistake(g, ARGUMENT, "999 is no kvern_dtype");

    for (int wrong = 0; wrong < 3; wrong++) {
        g = new_graph();
        kvern_dim rows = kvern_graph_count(g, "rows", 4);
        kvern_graph_input(g, "a", KVERN_F32, (kvern_dim[]){-1, 2 * rows, rows + 1} + wrong, 1);
        expect_mistake(g, ARGUMENT, "no count of this graph");
    }
}

static void a_session_checks_each_run(kvern_session *session) {
    float x[] = {3, 4, 0}, y[3];
    int64_t shape[2];
    kvern_count rows = {"rows", 1};
    REFUSED(kvern_session_output(session, "y", y, 3, NULL), ARGUMENT, "nothing has run");
    OK(kvern_session_run(session, &rows, 1, &(kvern_input){"x", KVERN_F32, x, 2}, 1));

    const struct {
        kvern_input input;
        const char *cause;
    } wrong[] = {
        {{NULL, KVERN_F32, x, 2}, "name is NULL"},
        {{"z", KVERN_F32, x, 2}, "no input z"},
        {{"x", KVERN_F16, x, 2}, "x is F16"},
        {{"x", KVERN_I32, x, 2}, "takes 2 F32, not 2 I32"},
        {{"x", KVERN_F32, NULL, 2}, "x is NULL"},
        {{"x", KVERN_F32, (char *)x + 1, 2}, "x is not aligned"},
        {{"x", KVERN_F32, x, 3}, "takes 2 F32, not 3 F32"},
    };
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        REFUSED(kvern_session_run(session, &rows, 1, &wrong[i].input, 1), ARGUMENT, wrong[i].cause);
    }
    REFUSED(kvern_session_run(session, NULL, 1, NULL, 0), ARGUMENT, "counts is NULL");
    REFUSED(kvern_session_output(session, "y", y, 2, NULL), KVERN_ERROR_CAPACITY, "has 3 elements");

    OK(kvern_session_output(session, "y", y, 3, NULL));
    OK(kvern_session_output_shape(session, "y", shape, 2, NULL));
    CHECK(y[0] == 3 && y[1] == 4 && y[2] == 7 && shape[0] == 1 && shape[1] == 3);
}

static void a_session_can_be_inspected(kvern_session *session) {
    char text[2048], later[2048];
    size_t len;
    OK(kvern_session_graphviz(session, text, sizeof text, &len));
    CHECK(strstr(text, "digraph") && strstr(text, "linear"));

    kvern_profile *profile;
    kvern_count rows = {"rows", 1};
    kvern_input huge = {"x", KVERN_F32, (float[]){3e38f, 3e38f}, 2};
    OK(kvern_profile_new(&profile));
    OK(kvern_session_profile(session, profile));
    OK(kvern_session_check_numbers(session, false));
    OK(kvern_session_run(session, &rows, 1, &huge, 1));
    OK(kvern_profile_table(profile, text, sizeof text, &len));

    OK(kvern_session_profile(session, NULL));
    OK(kvern_session_check_numbers(session, true));
    REFUSED(kvern_session_run(session, &rows, 1, &huge, 1), KVERN_ERROR_NOT_FINITE, "[0, 2]");
    OK(kvern_profile_table(profile, later, sizeof later, &len));
    CHECK(strstr(text, "linear") && !strcmp(text, later));
    OK(kvern_profile_save(profile, "trace.json"));
    CHECK(remove("trace.json") == 0);
    kvern_profile_free(profile);
}

int main(void) {
    REFUSED(kvern_device_new("abacus", 0, &device), ARGUMENT, "no device \"abacus\"");
    OK(kvern_device_new("cpu", 2, &device));
    CHECK(!strcmp(kvern_device_name(device), "cpu"));
    kvern_weights *weights = saved_and_loaded();
    wrong_weights_are_refused(weights);
    weights_describe_themselves(weights);

    kvern_graph *g = new_graph();
    kvern_dim rows = kvern_graph_count(g, "rows", 4);
    kvern_tensor x = kvern_graph_input(g, "x", KVERN_F32, (kvern_dim[]){rows, 2}, 2);
    OK(kvern_graph_output(g, "y", kvern_linear(g, x, kvern_graph_weight(g, "w", KVERN_F16, SHAPE, 2))));
    a_graph_keeps_its_first_mistake(x);

    kvern_session *session;
    REFUSED(kvern_session_new(NULL, g, weights, &session), ARGUMENT, "device is NULL");
    REFUSED(kvern_session_new(device, NULL, weights, &session), ARGUMENT, "graph is NULL");
    REFUSED(kvern_session_new(device, g, NULL, &session), ARGUMENT, "w is missing");
    REFUSED(kvern_graph_output(g, "late", x), ARGUMENT, "the graph is finished");
    OK(kvern_session_new(device, g, weights, &session));

    kvern_device_free(device);
    kvern_graph_free(g);
    kvern_weights_free(weights);
    a_session_checks_each_run(session);
    a_session_can_be_inspected(session);
    kvern_session_free(session);
}
