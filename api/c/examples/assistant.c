// Has a model call a tool and fill a JSON Schema, and embeds two texts.
//
//   cc assistant.c $(pkg-config --cflags --libs kvern) -o assistant
//   ./assistant HuggingFaceTB/SmolLM2-135M-Instruct sentence-transformers/all-MiniLM-L6-v2

#include <stdio.h>
#include <stdlib.h>

#include <kvern.h>

static const char CITY[] = "{\"properties\": {\"city\": {\"enum\": [\"Paris\", \"Rome\"]}}, \"required\": [\"city\"],"
                           " \"type\": \"object\"}";

static void check(kvern_status status) {
    if (status != KVERN_OK) {
        fprintf(stderr, "error %d: %s\n", status, kvern_last_error());
        exit(1);
    }
}

static bool print_event(const kvern_event *event, void *file) {
    if (event->kind == KVERN_EVENT_TOOL_CALL) {
        fprintf(file, "%s ", event->text);
    } else if (event->kind == KVERN_EVENT_TEXT || event->kind == KVERN_EVENT_TOOL_ARGUMENTS) {
        fputs(event->text, file);
    }
    return true;
}

static void ask(const kvern_model *model, const char *question, const kvern_generate_options *options) {
    kvern_turn turn = {.size = sizeof turn, .role = KVERN_ROLE_USER, .content = question};
    kvern_prompt prompt = {.size = sizeof prompt, .turns = &turn, .turns_len = 1};
    check(kvern_model_submit(model, &prompt, options, print_event, stdout, NULL));
    putchar('\n');
}

static void call_a_tool(const kvern_model *model) {
    kvern_tool weather = {sizeof weather, "weather", "Gives today's weather in a city.", CITY, true};
    kvern_generate_options options;
    check(kvern_generate_options_init(&options, sizeof options));
    options.temperature = 0;
    options.tools = &weather;
    options.tools_len = 1;
    // A model that was trained to call tools needs no such push.
    options.tool_choice = KVERN_TOOL_CHOICE_REQUIRED;
    options.tool_name = "weather";
    ask(model, "What is the weather in Paris?", &options);
}

static void fill_a_schema(const kvern_model *model) {
    kvern_generate_options options;
    check(kvern_generate_options_init(&options, sizeof options));
    options.temperature = 0;
    options.grammar = CITY;
    ask(model, "What is the capital of Italy? Answer in JSON.", &options);
}

static void compare_texts(const char *source) {
    kvern_embedder *embedder;
    size_t dimensions;
    check(kvern_embedder_load(source, NULL, &embedder));
    check(kvern_embedder_dimensions(embedder, &dimensions));

    const char *texts[] = {"rye", "barley"};
    float *vectors = malloc(2 * dimensions * sizeof *vectors), cosine = 0;
    check(kvern_embedder_embed(embedder, texts, 2, NULL, vectors, 2 * dimensions));
    for (size_t i = 0; i < dimensions; i++) {
        cosine += vectors[i] * vectors[dimensions + i];
    }
    printf("cosine %.4f\n", cosine);
    free(vectors);
    kvern_embedder_free(embedder);
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL EMBEDDING_MODEL\n", argv[0]);
        return 2;
    }
    kvern_model *model;
    check(kvern_model_load(argv[1], NULL, &model));
    call_a_tool(model);
    fill_a_schema(model);
    kvern_model_free(model);
    compare_texts(argv[2]);
}
