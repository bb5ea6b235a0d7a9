/* Part of gasnet_tools.h: locks and thread-specific data, which are real in every threading mode.
 */
#ifndef WEFT_GASNET_THREADS_H
#define WEFT_GASNET_THREADS_H

#include <pthread.h>

#ifndef HAVE_PTHREAD_H
#define HAVE_PTHREAD_H 1
#endif
/* Weft sets no limit. Clients size arrays with this. */
#define GASNETT_MAX_THREADS 256

typedef pthread_mutex_t gasnett_mutex_t;
#define GASNETT_MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER
#define gasnett_mutex_init(mutex) ((void)pthread_mutex_init(mutex, NULL))
#define gasnett_mutex_destroy(mutex) ((void)pthread_mutex_destroy(mutex))
#define gasnett_mutex_destroy_ignoreerr(mutex) pthread_mutex_destroy(mutex)
#define gasnett_mutex_lock(mutex) ((void)pthread_mutex_lock(mutex))
#define gasnett_mutex_trylock(mutex) pthread_mutex_trylock(mutex)
#define gasnett_mutex_unlock(mutex) ((void)pthread_mutex_unlock(mutex))

typedef pthread_cond_t gasnett_cond_t;
#define GASNETT_COND_INITIALIZER PTHREAD_COND_INITIALIZER
#define gasnett_cond_init(condition) ((void)pthread_cond_init(condition, NULL))
#define gasnett_cond_destroy(condition) ((void)pthread_cond_destroy(condition))
#define gasnett_cond_signal(condition) ((void)pthread_cond_signal(condition))
#define gasnett_cond_broadcast(condition) ((void)pthread_cond_broadcast(condition))
#define gasnett_cond_wait(condition, mutex) ((void)pthread_cond_wait(condition, mutex))

/* Strict ISO C hides these, unless the program asks for POSIX. */
#ifdef PTHREAD_RWLOCK_INITIALIZER
typedef pthread_rwlock_t gasnett_rwlock_t;
#define GASNETT_RWLOCK_INITIALIZER PTHREAD_RWLOCK_INITIALIZER
#define gasnett_rwlock_init(lock) ((void)pthread_rwlock_init(lock, NULL))
#define gasnett_rwlock_destroy(lock) ((void)pthread_rwlock_destroy(lock))
#define gasnett_rwlock_rdlock(lock) ((void)pthread_rwlock_rdlock(lock))
#define gasnett_rwlock_wrlock(lock) ((void)pthread_rwlock_wrlock(lock))
#define gasnett_rwlock_tryrdlock(lock) pthread_rwlock_tryrdlock(lock)
#define gasnett_rwlock_trywrlock(lock) pthread_rwlock_trywrlock(lock)
#define gasnett_rwlock_unlock(lock) ((void)pthread_rwlock_unlock(lock))
#endif

/* These check only in a debugging build of GASNet, which Weft is not. */
#define gasnett_mutex_assertlocked(mutex) ((void)0)
#define gasnett_mutex_assertunlocked(mutex) ((void)0)
#define gasnett_rwlock_assertrdlocked(lock) ((void)0)
#define gasnett_rwlock_assertwrlocked(lock) ((void)0)
#define gasnett_rwlock_assertlocked(lock) ((void)0)
#define gasnett_rwlock_assertunlocked(lock) ((void)0)

#define GASNETT_THREADKEY_DECLARE(key) extern __thread void *key
#define GASNETT_THREADKEY_DEFINE(key) __thread void *key
/* A thread-local variable needs no setting up. Realm takes this function's address. */
static __inline__ void _gasneti_threadkey_init(void **key) { (void)key; }
#define gasnett_threadkey_init(key) _gasneti_threadkey_init(&(key))
#define gasnett_threadkey_get(key) ((void *)(key))
#define gasnett_threadkey_set(key, value) ((void)((key) = (value)))
#define gasnett_threadkey_get_noinit gasnett_threadkey_get
#define gasnett_threadkey_set_noinit gasnett_threadkey_set

#endif
