// Ops and training, used rightly and wrongly. xtask/conformance/test_ops.py judges the numbers of every op.

#include "check.h"

#define ARGUMENT KVERN_ERROR_ARGUMENT
#define GRAPH KVERN_ERROR_GRAPH
#define DIMS(...) (kvern_dim[]){__VA_ARGS__}, sizeof((kvern_dim[]){__VA_ARGS__}) / sizeof(kvern_dim)

// A call in a new graph gives 0, or a status, and the graph keeps the mistake.
#define MISTAKE(call, status, cause) (start(), CHECK((call) == 0), KEPT(status, cause))
#define FAILS(call, status, cause) (start(), REFUSED(call, status, cause), KEPT(status, cause))
#define KEPT(status, cause) REFUSED(kvern_graph_output(g, "y", x), status, cause)

static kvern_device *device;
static kvern_graph *g;
static kvern_tensor x, w, planes, labels, one;

static void start(void) {
    kvern_graph_free(g);
    OK(kvern_graph_new(&g));
    x = kvern_graph_input(g, "x", KVERN_F32, DIMS(3, 2));
    w = kvern_graph_parameter(g, "w", DIMS(2));
    planes = kvern_graph_variable(g, "planes", DIMS(1, 2, 3, 3));
    labels = kvern_graph_iota(g, 3);
    one = kvern_graph_number(g, 1);
}

static void wrong_constants_and_pointers_are_refused(void) {
    MISTAKE(kvern_unary(g, x, 0), ARGUMENT, "0 is no kvern_unary_kind");
    MISTAKE(kvern_binary(g, x, 99, x), ARGUMENT, "99 is no kvern_binary_kind");
    MISTAKE(kvern_reduce(g, x, 99, 0), ARGUMENT, "99 is no kvern_reduce_kind");
    MISTAKE(kvern_pool(g, planes, 99, 1, 1, NULL), ARGUMENT, "99 is no kvern_pool_kind");
    MISTAKE(kvern_rope(g, x, labels, one, 1, 99), ARGUMENT, "99 is no kvern_pairing");
    MISTAKE(kvern_glu(g, x, x, KVERN_UNARY_EXP), ARGUMENT, "no activation of a GLU");
    MISTAKE(kvern_cast(g, x, 99), ARGUMENT, "99 is no kvern_dtype");
    MISTAKE(kvern_softmax(g, 0), ARGUMENT, "0 is no tensor");
    MISTAKE(kvern_attention(g, planes, planes, planes, x + 99, 1), ARGUMENT, "no tensor of this graph");

    MISTAKE(kvern_reshape(g, x, NULL, 1), ARGUMENT, "shape is NULL");
    MISTAKE(kvern_permute(g, x, NULL, 2), ARGUMENT, "axes is NULL");
    MISTAKE(kvern_graph_constant(g, NULL, 2), ARGUMENT, "values is NULL");
    MISTAKE(kvern_named(g, x, NULL), ARGUMENT, "name is NULL");
    MISTAKE(kvern_top_k(g, x, 1, NULL), ARGUMENT, "positions is NULL");
    MISTAKE(kvern_route(g, x, 1, true, NULL), ARGUMENT, "experts is NULL");
    MISTAKE(kvern_causal_conv(g, x, x, x, x, NULL), ARGUMENT, "next is NULL");
}

static void wrong_shapes_and_axes_are_refused(void) {
    kvern_tensor second = 1;
    MISTAKE(kvern_top_k(g, x, 3, &second), GRAPH, "no 3 largest");
    CHECK(second == 0);
    MISTAKE(kvern_graph_parameter(g, "p", NULL, 0), GRAPH, "1 to 6 axes");
    MISTAKE(kvern_graph_pages(g, "p", KVERN_F16, 1, 1, 31, 8), GRAPH, "not a multiple of 32");
    MISTAKE(kvern_graph_iota(g, kvern_graph_multiple(g, 3, SIZE_MAX)), GRAPH, "too many");
    MISTAKE(kvern_reshape(g, x, DIMS(5)), GRAPH, "[3, 2] cannot become [5]");
    MISTAKE(kvern_broadcast(g, x, DIMS(3, 4)), GRAPH, "cannot fill");
    MISTAKE(kvern_permute(g, x, (size_t[]){1, 1}, 2), GRAPH, "no order of the axes");
    MISTAKE(kvern_transpose(g, w), GRAPH, "only one axis");
    MISTAKE(kvern_slice(g, x, 0, 2, 4), GRAPH, "2..4 is no part of axis 0");
    MISTAKE(kvern_squeeze(g, x, 0), GRAPH, "not of length 1");
    MISTAKE(kvern_unsqueeze(g, x, 3), GRAPH, "no place for an axis 3");
    MISTAKE(kvern_reduce(g, x, KVERN_REDUCE_SUM, -1), GRAPH, "has no axis");
    MISTAKE(kvern_concat(g, x, w, 0), GRAPH, "differ in more than axis 0");
    MISTAKE(kvern_pad(g, x, 0, SIZE_MAX, SIZE_MAX, 0), GRAPH, "too large");
    MISTAKE(kvern_select(g, x, labels, one), GRAPH, "do not broadcast");
    MISTAKE(kvern_gather(g, x, w), GRAPH, "are not I32");
    MISTAKE(kvern_scatter_add(g, x, labels, w), GRAPH, "do not fit the matrix");
    MISTAKE(kvern_take(g, x, labels), GRAPH, "differ before the last axis");
    MISTAKE(kvern_assign(g, x, x), GRAPH, "parameter or variable");
    MISTAKE(kvern_matmul(g, x, x), GRAPH, "[3, 2] does not fit [3, 2]");
    MISTAKE(kvern_expert_linear(g, x, w, labels), GRAPH, "not a whole weight");
    MISTAKE(kvern_layer_norm(g, x, w, one, 0), GRAPH, "does not fit the weight [1]");
    MISTAKE(kvern_rope(g, x, labels, one, 1, KVERN_PAIRING_HALVES), GRAPH, "does not fit the angles");
    MISTAKE(kvern_attention(g, planes, planes, planes, x, 1), GRAPH, "cannot fill");
    MISTAKE(kvern_cross_entropy(g, planes, labels), GRAPH, "do not fit the labels");
    MISTAKE(kvern_conv1d(g, x, x, 1, 0, 1, 1), GRAPH, "three axes");
    MISTAKE(kvern_conv2d(g, planes, planes, NULL, 0), GRAPH, "in 0 groups");
    MISTAKE(kvern_im2col(g, planes, 2, 2, &(kvern_sliding){.dilation = {3, 1}}), GRAPH, "does not fit in [3, 3]");
    MISTAKE(kvern_col2im(g, planes, 3, 3, NULL), GRAPH, "are not patches");
    MISTAKE(kvern_write_rows(g, planes, x, labels), GRAPH, "are not pages");
    MISTAKE(kvern_paged_attention(g, x, planes, planes, labels, labels, 1, 0, 0), GRAPH, "are not pages");
    MISTAKE(kvern_delta_rule(g, x, x, x, x, x, planes, labels, &second), GRAPH, "not a whole I32 input");
}

static void wrong_training_is_refused(void) {
    kvern_optimizer sgd, wrong;
    kvern_tensor found;
    OK(kvern_optimizer_init(&sgd, sizeof sgd, KVERN_OPTIMIZER_SGD));
    REFUSED(kvern_optimizer_init(&wrong, sizeof wrong, 99), ARGUMENT, "99 is no kvern_optimizer_kind");
    FAILS(kvern_gradients(g, x, &x, 1, &found), GRAPH, "[3, 2] is not one number");
    FAILS(kvern_gradients(g, one, &labels, 1, &found), GRAPH, "tensor of floats");
    FAILS(kvern_gradients(g, one, NULL, 1, &found), ARGUMENT, "sources is NULL");
    FAILS(kvern_gradients(g, one, &x, 1, NULL), ARGUMENT, "is NULL");
    FAILS(kvern_gradients(g, kvern_sum_all(g, kvern_assign(g, planes, one)), &one, 1, &found), GRAPH, "no gradient");
    FAILS(kvern_minimize(g, NULL, one, one), ARGUMENT, "optimizer is NULL");
    FAILS(kvern_minimize(g, &sgd, one, one), GRAPH, "depends on no parameter");
    FAILS(kvern_apply_gradients(g, &sgd, &w, &x, 1, one), GRAPH, "does not fit the parameter [2]");
    FAILS(kvern_apply_gradients(g, &sgd, &w, &w, 1, x), GRAPH, "is not one number");
    FAILS(kvern_apply_gradients(g, &sgd, &w, NULL, 1, one), ARGUMENT, "gradients is NULL");

    const struct {
        kvern_optimizer optimizer;
        kvern_status status;
        const char *cause;
    } settings[] = {
        {{0, KVERN_OPTIMIZER_SGD, 0, 0, {0, 0}, 0}, ARGUMENT, "it was not set"},
        {{sizeof sgd, 0, 0, 0, {0, 0}, 0}, ARGUMENT, "0 is no kvern_optimizer_kind"},
        {{sizeof sgd, KVERN_OPTIMIZER_SGD, 0, 0, {0.5f, 0}, 0}, ARGUMENT, "no betas"},
        {{sizeof sgd, KVERN_OPTIMIZER_ADAMW, 0, 0.5f, {0, 0}, 0}, ARGUMENT, "no momentum"},
        {{sizeof sgd, KVERN_OPTIMIZER_ADAMW, 0, 0, {1, 1}, 0}, GRAPH, "out of range"},
    };
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        FAILS(kvern_minimize(g, &settings[i].optimizer, kvern_sum_all(g, w), one), settings[i].status,
              settings[i].cause);
    }
}

static void shapes_keep_their_counts(void) {
    start();
    kvern_dim rows = kvern_graph_count(g, "rows", 4), shape[2];
    kvern_tensor pairs = kvern_graph_input(g, "pairs", KVERN_F32, DIMS(rows, 2));
    kvern_tensor flat = kvern_reshape(g, pairs, DIMS(kvern_graph_multiple(g, rows, 2)));
    // A question that fails is no mistake in the graph.
    REFUSED(kvern_tensor_shape(g, pairs, shape, 1, NULL), KVERN_ERROR_CAPACITY, "has 2 elements");
    REFUSED(kvern_tensor_dtype(g, pairs, NULL), ARGUMENT, "dtype is NULL");
    OK(kvern_tensor_shape(g, pairs, shape, 2, NULL));
    CHECK(shape[0] == rows && shape[1] == 2);
    OK(kvern_tensor_shape(g, flat, shape, 1, NULL));
    CHECK(shape[0] == kvern_graph_multiple(g, rows, 2) && shape[0] != rows);
    REFUSED(kvern_gradients(g, kvern_sum_all(g, flat), &pairs, 1, &flat), GRAPH, "depends on a count");
}

static void train(kvern_session *session, int steps) {
    const kvern_input points = {"x", KVERN_F32, (float[]){1, 0, 0, 1, 1, 1}, 6};
    while (steps--) OK(kvern_session_run(session, NULL, 0, &points, 1));
}

static void training_resumes_and_fits_a_plane(kvern_optimizer_kind kind) {
    start();
    kvern_tensor guesses = kvern_linear(g, x, kvern_unsqueeze(g, w, 0));
    kvern_tensor wanted = kvern_unsqueeze(g, kvern_graph_constant(g, (float[]){2, -3, -1}, 3), 1);
    kvern_tensor error = kvern_binary(g, guesses, KVERN_BINARY_SUB, wanted);
    kvern_tensor loss = kvern_mean_all(g, kvern_binary(g, error, KVERN_BINARY_MUL, error));
    OK(kvern_graph_output(g, "lowest", kvern_argmax(g, kvern_scale(g, w, -1))));
    kvern_optimizer optimizer;
    OK(kvern_optimizer_init(&optimizer, sizeof optimizer, kind));
    optimizer.weight_decay = 0;
    OK(kvern_minimize(g, &optimizer, loss, kvern_graph_number(g, 0.1f)));

    kvern_weights *weights, *snapshot, *trained;
    kvern_session *session, *resumed;
    OK(kvern_weights_new(&weights));
    OK(kvern_weights_insert_uniform(weights, "w", DIMS(2), 1, 0));
    OK(kvern_session_new(device, g, weights, &session));
    train(session, 20);
    OK(kvern_session_snapshot(session, &snapshot));
    OK(kvern_session_new(device, g, snapshot, &resumed));
    train(session, 20);
    train(resumed, 20);

    float slopes[2], resumed_slopes[2];
    OK(kvern_session_state(session, "w", slopes, 2, NULL));
    OK(kvern_session_state(resumed, "w", resumed_slopes, 2, NULL));
    CHECK(!memcmp(slopes, resumed_slopes, sizeof slopes));

    int32_t lowest;
    train(session, 300);
    OK(kvern_session_parameters(session, &trained));
    OK(kvern_weights_values(trained, "w", slopes, 2, NULL));
    CHECK(1.999f < slopes[0] && slopes[0] < 2.001f && -3.001f < slopes[1] && slopes[1] < -2.999f);
    OK(kvern_session_output_indices(session, "lowest", &lowest, 1, NULL));
    CHECK(lowest == 1);

    kvern_session_free(session);
    kvern_session_free(resumed);
    kvern_weights_free(weights);
    kvern_weights_free(snapshot);
    kvern_weights_free(trained);
}

int main(void) {
    OK(kvern_device_new("cpu", 1, &device));
    wrong_constants_and_pointers_are_refused();
    wrong_shapes_and_axes_are_refused();
    wrong_training_is_refused();
    shapes_keep_their_counts();
    training_resumes_and_fits_a_plane(KVERN_OPTIMIZER_SGD);
    training_resumes_and_fits_a_plane(KVERN_OPTIMIZER_ADAMW);
    kvern_graph_free(g);
    kvern_device_free(device);
}
