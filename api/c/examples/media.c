// Asks a model about a picture, and prints what is said in a recording.
//
//   cc media.c $(pkg-config --cflags --libs kvern) -o media
//   ./media HuggingFaceTB/SmolVLM-256M-Instruct photo.jpg openai/whisper-base talk.mp3

#include <stdio.h>
#include <stdlib.h>

#include <kvern.h>

static void check(kvern_status status) {
    if (status != KVERN_OK) {
        fprintf(stderr, "error %d: %s\n", status, kvern_last_error());
        exit(1);
    }
}

static bool print_text(const kvern_event *event, void *file) {
    return event->kind != KVERN_EVENT_TEXT || fputs(event->text, file) >= 0;
}

static bool print_segment(const kvern_segment *segment, void *file) {
    return fprintf(file, "%8.2f %s%s\n", segment->start, segment->language, segment->text) >= 0;
}

static void describe(const char *source, const char *path) {
    static uint8_t bytes[32 << 20];
    FILE *file = fopen(path, "rb");
    if (file == NULL) {
        perror(path);
        exit(1);
    }
    kvern_image image = {.size = sizeof image, .data = bytes, .data_len = fread(bytes, 1, sizeof bytes, file)};
    fclose(file);

    kvern_model *model;
    kvern_generate_options options;
    check(kvern_model_load(source, NULL, &model));
    check(kvern_generate_options_init(&options, sizeof options));
    options.temperature = 0;
    options.max_tokens = 200;
    kvern_turn turn = {.size = sizeof turn, .role = KVERN_ROLE_USER, .content = "What is this?"};
    turn.images = &image;
    turn.images_len = 1;
    kvern_prompt prompt = {.size = sizeof prompt, .turns = &turn, .turns_len = 1};
    check(kvern_model_submit(model, &prompt, &options, print_text, stdout, NULL));
    putchar('\n');
    kvern_model_free(model);
}

static void transcribe(const char *source, const char *path) {
    kvern_transcriber *whisper;
    check(kvern_transcriber_load(source, NULL, &whisper));
    kvern_recording recording = {.size = sizeof recording, .path = path};
    check(kvern_transcriber_transcribe(whisper, &recording, print_segment, stdout));
    kvern_transcriber_free(whisper);
}

int main(int count, char **arguments) {
    if (count != 5) {
        fputs("give a model that sees, a picture, a Whisper model and a recording\n", stderr);
        return 2;
    }
    describe(arguments[1], arguments[2]);
    transcribe(arguments[3], arguments[4]);
    return 0;
}
