// The page's IndexedDB database. A browser may refuse it, or any transaction in it.

/** @type {Promise<IDBDatabase> | undefined} */
let database;

/** @returns {Promise<IDBDatabase>} */
function connect() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open("kvern", 1);
    request.onupgradeneeded = () => {
      request.result.createObjectStore("records", { keyPath: "key" });
      request.result.createObjectStore("attachments");
    };
    request.onerror = () => reject(request.error);
    request.onsuccess = () => {
      const forget = () => {
        request.result.close();
        database = undefined;
      };
      Object.assign(request.result, { onclose: forget, onversionchange: forget });
      resolve(request.result);
    };
  });
}

/**
 * Makes some requests, and gives the result of the one that `ask` returns once all are safely written.
 * @template T
 * @param {"records" | "attachments"} name
 * @param {IDBTransactionMode} mode
 * @param {(store: IDBObjectStore) => IDBRequest<T> | undefined} ask
 * @returns {Promise<T | undefined>}
 */
export async function transact(name, mode, ask) {
  database ??= connect();
  const connection = await database.catch((error) => {
    database = undefined;
    throw error;
  });
  const transaction = connection.transaction(name, mode);
  const request = ask(transaction.objectStore(name));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request?.result);
    transaction.onabort = () => reject(transaction.error);
  });
}
