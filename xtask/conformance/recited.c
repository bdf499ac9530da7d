// recited MODEL TEMPLATE QUESTION writes the answer to standard output, and the reasoning to standard error.

#include <kvern.h>
#include <stdio.h>

static bool say(const char *text, size_t len, void *unused) { return fwrite(text, 1, len, stdout) == len; }

static bool think(const char *text, size_t len, void *unused) { return fwrite(text, 1, len, stderr) == len; }

int main(int argc, char **argv) {
    kvern_model_options loading;
    kvern_model_options_init(&loading, sizeof loading);
    loading.chat_template = argv[2];

    kvern_generate_options options;
    kvern_generate_options_init(&options, sizeof options);
    options.temperature = 0;
    options.thinking = 1;
    options.reasoning_callback = think;

    kvern_model *model;
    kvern_message message = {KVERN_ROLE_USER, argv[3]};
    return kvern_model_load(argv[1], &loading, &model) || kvern_model_chat(model, &message, 1, &options, say, NULL, NULL);
}
