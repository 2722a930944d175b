#include "copiers.h"

#include <string.h>

#define PIECE ((size_t)1 << 18)
#define SHARED (3 * PIECE) /* A smaller cloud would be copied before a thread had woken. */

void pointdet_open_copiers(Copiers *copiers, Handle context) {
    copiers->context = context;
    pthread_mutex_init(&copiers->lock, NULL);
    pthread_cond_init(&copiers->wake, NULL);
    pthread_cond_init(&copiers->idle, NULL);
}

/* Takes pieces until none is left. Call it with the lock held. */
static void copy_pieces(Copiers *copiers) {
    while (copiers->next < copiers->upload.size) {
        const Upload upload = copiers->upload;
        const size_t start = copiers->next;
        const size_t size = upload.size - start < PIECE ? upload.size - start : PIECE;
        copiers->next += size;
        copiers->busy++;
        pthread_mutex_unlock(&copiers->lock);
        const Address staged = upload.staging + start;
        memcpy((void *)(uintptr_t)staged, upload.source + start, size);
        const int result = cu.cuMemcpyHtoDAsync(upload.target + start, staged, size, upload.stream);
        pthread_mutex_lock(&copiers->lock);
        if (result != 0) copiers->result = result;
        copiers->busy--;
    }
    if (copiers->busy == 0) pthread_cond_signal(&copiers->idle);
}

static void *serve(void *argument) {
    Copiers *copiers = argument;
    if (cu.cuCtxPushCurrent(copiers->context) != 0) return NULL;
    pthread_mutex_lock(&copiers->lock);
    for (copy_pieces(copiers); !copiers->stopping; copy_pieces(copiers))
        pthread_cond_wait(&copiers->wake, &copiers->lock);
    pthread_mutex_unlock(&copiers->lock);
    cu.cuCtxPopCurrent(NULL);
    return NULL;
}

pointdet_status pointdet_upload(Copiers *copiers, Upload upload) {
    const bool shared = upload.size > SHARED;
    /* The caller copies too, so it does not matter if a thread cannot be had. */
    while (shared && copiers->thread_count < COPIERS &&
           pthread_create(&copiers->threads[copiers->thread_count], NULL, serve, copiers) == 0)
        copiers->thread_count++;
    pthread_mutex_lock(&copiers->lock);
    copiers->upload = upload;
    copiers->next = 0;
    copiers->result = 0;
    if (shared) pthread_cond_broadcast(&copiers->wake);
    copy_pieces(copiers);
    while (copiers->busy) pthread_cond_wait(&copiers->idle, &copiers->lock);
    const int result = copiers->result;
    pthread_mutex_unlock(&copiers->lock);
    return pointdet_cuda_status(result, "cuMemcpyHtoDAsync");
}

void pointdet_close_copiers(Copiers *copiers) {
    if (!copiers->context) return;
    pthread_mutex_lock(&copiers->lock);
    copiers->stopping = true;
    pthread_cond_broadcast(&copiers->wake);
    pthread_mutex_unlock(&copiers->lock);
    for (int i = 0; i < copiers->thread_count; i++) pthread_join(copiers->threads[i], NULL);
    pthread_cond_destroy(&copiers->wake);
    pthread_cond_destroy(&copiers->idle);
    pthread_mutex_destroy(&copiers->lock);
}
